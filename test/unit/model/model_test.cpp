// A test on a quirk proves something only if the quirk bites. These show that each does, with raw verbs.
#include "end.hpp"
#include "model/control.hpp"

#include <gtest/gtest.h>
#include <poll.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace model {
namespace {

class Model : public testing::Test {
protected:
    void TearDown() override {
        unsetenv("IBRING_MODEL_MEMLOCK");
        change(
            "up silent=0 network=0 path_mtu=4096 pkeys=0xffff grh=0 no_reset=0 ignores_inline=0 no_ud=0 "
            "relaxed_only=0 corrupt_keys=0 backwards=0 max_qp=99 lose_first_datagrams=0 repeat_datagrams=0 "
            "latency_ns=700");
    }
};

struct Joined {
    explicit Joined(ibv_qp_type type = IBV_QPT_RC) : a(0, type), b(1, type) {
        EXPECT_EQ(a.connect(b), 0);
        EXPECT_EQ(b.connect(a), 0);
    }
    std::optional<ibv_wc_status> outcome(ibv_wr_opcode opcode, std::uint32_t length) {
        EXPECT_EQ(a.post(opcode, a.piece(length), b), 0);
        return a.completion();
    }
    End a;
    End b;
};

bool becomes_readable(int descriptor, int milliseconds) {
    pollfd watched{descriptor, POLLIN, 0};
    return poll(&watched, 1, milliseconds) == 1;
}

TEST_F(Model, RetriesRunOutOnAPathThatPassesNothing) {
    EXPECT_EQ(Joined().outcome(IBV_WR_RDMA_WRITE, 8), IBV_WC_SUCCESS);
    for (const char* fault : {"model1 down", "model0 silent", "model1 network=1", "pkeys=0x7fff"}) {
        change(fault);
        EXPECT_EQ(Joined().outcome(IBV_WR_RDMA_WRITE, 8), IBV_WC_RETRY_EXC_ERR) << fault;
        TearDown();
    }
}

TEST_F(Model, ANarrowPathPassesOnlyShortPackets) {
    change("model1 path_mtu=1024");
    Joined ends;
    EXPECT_EQ(ends.outcome(IBV_WR_RDMA_READ, 1024), IBV_WC_SUCCESS);
    EXPECT_EQ(ends.outcome(IBV_WR_RDMA_READ, 1025), IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Model, ASendCompletesOnlyOnceItHasAReceive) {
    Joined ends;
    ends.a.memory[7] = 'x';
    ASSERT_EQ(ends.a.post(IBV_WR_SEND, ends.a.piece(8), ends.b), 0);
    EXPECT_EQ(ends.a.completion(50ms), std::nullopt);
    ASSERT_EQ(ends.b.post_receive(), 0);
    EXPECT_EQ(ends.a.completion(), IBV_WC_SUCCESS);
    EXPECT_EQ(ends.b.memory[7], 'x');
}

TEST_F(Model, DriversRefuseWhatTheirAdaptersDo) {
    change("model0 grh");
    EXPECT_EQ(End(0).connect(End(1)), EINVAL);
    change("model0 grh=0 no_reset");
    const End irdma(0);
    ibv_qp_attr reset{.qp_state = IBV_QPS_RESET};
    EXPECT_EQ(ibv_modify_qp(irdma.queue_pair.get(), &reset, IBV_QP_STATE), 0);
    EXPECT_EQ(irdma.connect(irdma), EINVAL);
    change("model0 max_qp=1");
    EXPECT_EQ(End(0).queue_pair, nullptr);
    change("model1 no_ud relaxed_only");
    EXPECT_EQ(End(1, IBV_QPT_UD).queue_pair, nullptr);
    EXPECT_EQ(End(1).region, nullptr);
}

TEST_F(Model, QueuesCountAsLockedMemory) {
    const End end(0);
    setenv("IBRING_MODEL_MEMLOCK", "1024", 1);
    using Queue = Owned<ibv_cq, ibv_destroy_cq>;
    EXPECT_NE(Queue(ibv_create_cq(end.context.get(), 8191, nullptr, nullptr, 0)), nullptr);
    EXPECT_EQ(Queue(ibv_create_cq(end.context.get(), 8192, nullptr, nullptr, 0)), nullptr);
}

TEST_F(Model, KeysAreChecked) {
    Joined ends;
    ibv_sge keyless = ends.a.piece(8);
    keyless.lkey = 0;
    ASSERT_EQ(ends.a.post(IBV_WR_RDMA_WRITE, keyless, ends.b, IBV_SEND_INLINE), 0);
    EXPECT_EQ(ends.a.completion(), IBV_WC_SUCCESS);
    change("ignores_inline corrupt_keys");
    ASSERT_EQ(ends.a.post(IBV_WR_RDMA_WRITE, keyless, ends.b, IBV_SEND_INLINE), 0);
    EXPECT_EQ(ends.a.completion(), IBV_WC_LOC_PROT_ERR);
    EXPECT_EQ(Joined().outcome(IBV_WR_RDMA_READ, 8), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Model, DatagramsAreLostAndRepeated) {
    change("lose_first_datagrams=1 repeat_datagrams=100");
    Joined ends(IBV_QPT_UD);
    for (int i = 0; i < 4; ++i) {
        ASSERT_EQ(ends.b.post_receive(), 0);
    }
    EXPECT_EQ(ends.outcome(IBV_WR_SEND, 8), IBV_WC_SUCCESS);
    EXPECT_EQ(ends.b.completion(20ms), std::nullopt);
    EXPECT_EQ(ends.outcome(IBV_WR_SEND, 8), IBV_WC_SUCCESS);
    EXPECT_EQ(ends.b.completion(), IBV_WC_SUCCESS);
    EXPECT_EQ(ends.b.completion(), IBV_WC_SUCCESS);
}

TEST_F(Model, AChannelSignalsAProgramThatDoesNotPoll) {
    Joined ends;
    ibv_req_notify_cq(ends.b.completions.get(), /*solicited_only=*/1);
    for (const bool solicited : {false, true}) {
        ASSERT_EQ(ends.b.post_receive(), 0);
        ASSERT_EQ(ends.a.post(IBV_WR_SEND, ends.a.piece(8), ends.b, solicited ? IBV_SEND_SOLICITED : 0), 0);
        EXPECT_EQ(becomes_readable(ends.b.channel->fd, solicited ? 20000 : 30), solicited);
    }
}

TEST_F(Model, AShortOutageRaisesBothEvents) {
    const End end(0);
    change("model0 down");
    change("model0 up");
    for (const ibv_event_type expected : {IBV_EVENT_PORT_ERR, IBV_EVENT_PORT_ACTIVE}) {
        ibv_async_event event{};
        ASSERT_EQ(ibv_get_async_event(end.context.get(), &event), 0);
        EXPECT_EQ(event.event_type, expected);
    }
}

/// The lines of the kernel's status that count how often the model's thread has left the CPU.
std::string thread_switches() {
    std::string switches;
    for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
        std::ifstream status(thread.path() / "status");
        std::string line;
        std::getline(status, line);
        for (const bool ours = line.ends_with("\tmodel"); ours && std::getline(status, line);) {
            switches += line.find("ctxt_switches") != std::string::npos ? line : "";
        }
    }
    return switches;
}

TEST_F(Model, ItsThreadSleepsWithoutTraffic) {
    Joined ends;
    EXPECT_EQ(ends.outcome(IBV_WR_RDMA_WRITE, 8), IBV_WC_SUCCESS);
    bool slept = false;
    for (int period = 0; period < 50 && !slept; ++period) {
        const std::string before = thread_switches();
        ASSERT_NE(before, "");
        std::this_thread::sleep_for(200ms);
        slept = thread_switches() == before;
    }
    EXPECT_TRUE(slept);
}

// Last, because its write holds up the port's later packets for seconds.
TEST_F(Model, ABackwardWriteEndsBeforeItBegins) {
    change("backwards latency_ns=4000000000");
    Joined ends;
    ends.a.memory.assign(ends.a.memory.size(), 'x');
    ASSERT_EQ(ends.a.post(IBV_WR_RDMA_WRITE, ends.a.piece(100), ends.b), 0);
    EXPECT_EQ(ends.b.completion(0ms), std::nullopt);
    EXPECT_EQ(ends.b.memory[99], 'x');
    EXPECT_EQ(ends.b.memory[0], 0);
}

} // namespace
} // namespace model
