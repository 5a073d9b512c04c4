// The fabric on modelled ports that are odd, short of something, or half broken.
#include "ends.hpp"
#include "fabric/verbs/connect/ud_socket.hpp"

#include <gmock/gmock.h>
#include <netinet/in.h>

#include <fstream>
#include <sstream>

namespace ibring::verbs {
namespace {

using Kind = Event::Kind;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

/// A cable lies between the ranks of these two.
const Settings left{.if_include = "model0"};
const Settings right{.if_include = "model1"};

class Model : public testing::Test {
    void TearDown() override {
        for (const char* device : {"model0", "model1"}) {
            model::change(std::string(device) +
                          " grh=0 no_reset=0 relaxed_only=0 silent=0 mtu=4096 path_mtu=4096 "
                          "max_qp=65536 lose_datagrams=0 lose_first_datagrams=0 repeat_datagrams=0");
        }
    }
};

void close(const Linked& linked) {
    linked.a.fabric.close(linked.at_a.link);
    linked.b.fabric.close(linked.at_b.link);
}

TEST_F(Model, APortThatNeedsAGlobalRouteHeaderMeetsOneThatDoesNot) {
    model::change("model1 grh");
    Rank a(1, left);
    Rank b(2, right);
    for (const auto& [caller, called] : {std::pair(&a, &b), std::pair(&b, &a)}) {
        caller->connect(*called);
        Linked linked(*caller, *called);
        linked.expect_working();
        close(linked);
        called->post_datagram_receive(8000, 6);
        ASSERT_TRUE(caller->send_datagram(*called, caller->buffer(0, 8), {5, false}));
        EXPECT_EQ(called->completion(6).status, WorkStatus::ok);
    }
}

TEST_F(Model, EachRailHasItsOwnDevicesProfile) {
    const Settings both{.if_include = "model0,model2"};
    Rank a(1, both);
    Rank b(2, both);
    std::vector<std::uint32_t> inline_sizes;
    for (const std::size_t route : {0U, 1U}) {
        a.connect(b, route);
        Linked linked(a, b);
        inline_sizes.push_back(linked.at_a.traits.max_inline);
        EXPECT_GE(linked.at_a.traits.max_transfer, mib);
        linked.expect_working();
    }
    EXPECT_THAT(inline_sizes, ElementsAre(188, 0))
        << "a ConnectX, and a mana that reports no longest message";
}

TEST_F(Model, ARailThatCannotStartIsDroppedWithAWarning) {
    model::change("model0 relaxed_only");
    Discovery discovery = tuned_discovery({.if_include = "model0,model1"});
    const auto fabric = start_fabric(discovery, {}, 1);
    EXPECT_THAT(discovery.rail_names(), ElementsAre("model1:1"));
    EXPECT_EQ(fabric->rail_name(0), "model1:1");
    ASSERT_EQ(discovery.warnings.size(), 1U);
    EXPECT_THAT(discovery.warnings[0].what(), HasSubstr("model0:1: cannot register"));

    discovery = tuned_discovery(left);
    EXPECT_THAT([&] { start_fabric(discovery, {}, 1); },
                ThrowsMessage<Error>(HasSubstr("model0:1: cannot register")));
}

TEST_F(Model, OnlyMemoryThatNeedsNoOrderIsRelaxed) {
    const auto is_relaxed = [](std::optional<bool> setting, Access access) {
        Settings settings = left;
        settings.relaxed_ordering = setting;
        Rank a(1, settings);
        Registration made;
        model::change("model0 relaxed_only");
        const bool accepted =
            a.fabric.registrar().register_memory(a.memory.data(), 100, access, all_rails, made) == 0;
        model::change("model0 relaxed_only=0");
        a.fabric.registrar().deregister(made);
        return accepted;
    };
    EXPECT_TRUE(is_relaxed(true, Access::local_write));
    EXPECT_FALSE(is_relaxed(true, Access::local_write | Access::remote_write | Access::ordered));
    EXPECT_FALSE(is_relaxed(false, Access::local_write));
    std::ostringstream cpus;
    cpus << std::ifstream("/proc/cpuinfo").rdbuf();
    EXPECT_EQ(is_relaxed(std::nullopt, Access::local_write),
              cpus.str().find("AuthenticAMD") != std::string::npos);
}

TEST_F(Model, EachHandshakeFindsTheMtuThatPassesAndTheUserIsToldOnce) {
    Rank a(1, left);
    Rank b(2, right);
    for (const auto& [path_mtu, degraded] :
         {std::pair(4096, false), std::pair(1500, true), std::pair(256, true), std::pair(4096, false)}) {
        model::change("model1 path_mtu=" + std::to_string(path_mtu));
        a.connect(b);
        Linked linked(a, b);
        EXPECT_EQ(linked.at_a.traits.degraded, degraded) << path_mtu;
        EXPECT_EQ(linked.at_b.traits.degraded, degraded) << path_mtu;
        linked.expect_working();
        close(linked);
    }
    EXPECT_THAT(a.warnings, ElementsAre(AllOf(HasSubstr("model0:1"), HasSubstr("an MTU of 1024 bytes"))));
    EXPECT_THAT(b.warnings, IsEmpty());

    model::change("model1 path_mtu=200");
    a.connect(b);
    const Event failure = a.event(Kind::connect_failed);
    EXPECT_THAT(failure.cause, HasSubstr("smallest MTU"));
    EXPECT_FALSE(failure.final || failure.peer_answers);
}

TEST_F(Model, UnequalPortsAndLostDatagramsAreNoReasonToDegrade) {
    model::change("model1 mtu=512 lose_first_datagrams=3 repeat_datagrams=20");
    model::change("model0 lose_first_datagrams=3");
    Rank a(1, left);
    Rank b(2, right);
    a.connect(b);
    Linked linked(a, b);
    EXPECT_FALSE(linked.at_a.traits.degraded);
    linked.expect_working();
    EXPECT_FALSE(a.send_datagram(b, a.buffer(0, 513), {5, false}));
}

/// A TCP port that refuses connections, and that nobody else can listen on.
class DeafPort {
public:
    DeafPort() {
        socklen_t length = sizeof address_;
        EXPECT_EQ(bind(socket_.get(), reinterpret_cast<sockaddr*>(&address_), length), 0);
        EXPECT_EQ(getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&address_), &length), 0);
    }

    [[nodiscard]] std::uint16_t number() const { return ntohs(address_.sin_port); }

private:
    OwnedDescriptor socket_{socket(AF_INET, SOCK_STREAM, 0)};
    sockaddr_in address_{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
};

TEST_F(Model, SilenceIsBlamedOnThePathOrOnThePeersEnd) {
    Rank a(1, left);
    Rank cut_off(2, right);
    const DeafPort deaf;
    Address gone = decode_address(Rank(3, left).fabric.address()).value();
    gone.liveness_port = deaf.number(); // Any program on this machine may take the port that the rank had.
    model::change("model1 silent");
    a.connect(cut_off);
    a.fabric.connect(3, encode(gone), {});
    for (int count = 0; count < 2; ++count) {
        const Event failure = a.event(Kind::connect_failed);
        EXPECT_THAT(failure.cause,
                    HasSubstr(failure.peer == 2 ? "its process is running" : "seems to have ended"));
        EXPECT_FALSE(failure.final || failure.peer_answers);
    }
}

TEST_F(Model, ADeviceWithoutQueuePairsIsNamedAndIsFinalOnlyWithNothingToClose) {
    Rank a(1, left);
    Rank b(2, right);
    Rank c(3, right);
    model::change("model0 max_qp=2"); // Those for datagrams.
    a.connect(b);
    Event failure = a.event(Kind::connect_failed);
    EXPECT_THAT(failure.cause, HasSubstr("no queue pair left"));
    EXPECT_THAT(failure.remedy, testing::Not(HasSubstr("ulimit")));
    EXPECT_TRUE(failure.final);
    b.connect(a);
    failure = b.event(Kind::connect_failed);
    EXPECT_THAT(failure.cause, HasSubstr("the peer's device has no queue pair left"));
    EXPECT_TRUE(failure.final);

    model::change("model0 max_qp=3");
    a.connect(b);
    const Linked only(a, b);
    c.connect(a);
    failure = c.event(Kind::connect_failed);
    EXPECT_TRUE(failure.peer_answers && !failure.final);
    a.event(Kind::link_wanted);
    a.fabric.close(only.at_a.link);
    a.connect(c);
    Linked(a, c).expect_working();
}

TEST_F(Model, TheBoundOnLinksIsTheRanksShareOfTheDevice) {
    const auto bound = [](std::size_t ranks_on_host) {
        Discovery discovery = tuned_discovery(left);
        discovery.place.ranks_on_host = ranks_on_host;
        return Hardware(discovery).max_links;
    };
    model::change("model0 max_qp=1000");
    EXPECT_EQ(bound(1), 256U);
    EXPECT_EQ(bound(10), 98U);
    EXPECT_EQ(bound(1000), 4U);
}

TEST_F(Model, ClosedLinksGiveBackTheirQueuesMemory) {
    Rank a(1, left);
    Rank b(2, right);
    const std::size_t idle = a.fabric.own_pinned_bytes();
    EXPECT_GT(idle, 512 * kib) << "the completion queue alone takes that";
    for (int round = 0; round < 50; ++round) {
        a.connect(b);
        const Linked linked(a, b);
        ASSERT_EQ(a.fabric.own_pinned_bytes(), idle + 32 * kib);
        close(linked);
    }
    EXPECT_EQ(a.fabric.own_pinned_bytes(), idle);
}

TEST_F(Model, DatagramsReachMorePeersThanThereAreAddressHandles) {
    Rank a(1, left);
    Rank b(2, right);
    const auto address = b.fabric.address();
    for (std::size_t i = 0; i < 2 * Destinations::most_capacity + 200; ++i) {
        b.post_datagram_receive(8000, 6);
        std::memcpy(a.memory.data(), &i, sizeof i);
        const PeerId alias = 2 + i % (Destinations::most_capacity + 100);
        ASSERT_TRUE(a.fabric.send_datagram(alias, address, {}, a.buffer(0, sizeof i), {5, true}));
        a.completion(5);
        b.completion(6);
        ASSERT_EQ(std::memcmp(&b.memory[8000 + datagram_prefix], &i, sizeof i), 0);
    }
}

TEST_F(Model, AddressHandlesKeepToTheRanksShareAndAreMadeAnewWhenGidsMove) {
    Discovery discovery = tuned_discovery(left);
    discovery.place.ranks_on_host =
        discovery.device(discovery.rails.at(0)).capabilities.max_address_handles / 200;
    Hardware hardware(discovery);
    ASSERT_EQ(hardware.address_handles, 200U);
    const Address own = describe(discovery, 1);
    const auto address = encode(own);
    Destinations destinations(hardware.rails.front(), own, hardware.address_handles);

    const Destination* before = destinations.find(2, address, {}, 8);
    ASSERT_NE(before, nullptr);
    EXPECT_EQ(destinations.find(2, address, {}, 8), before);
    ++hardware.rails.front().address_changes;
    const Destination* after = destinations.find(2, address, {}, 8);
    EXPECT_NE(after, before);
    for (PeerId peer = 3; peer < 500; ++peer) {
        ASSERT_NE(destinations.find(peer, address, {}, 8), nullptr);
        ASSERT_EQ(destinations.find(2, address, {}, 8), after);
    }
    EXPECT_EQ(destinations.size(), 150U);
}

TEST_F(Model, IrdmasWordForNoQueuePairLeftIsUnderstood) {
    EXPECT_EQ(queue_pair_refusal(nullptr, "irdma0", EOVERFLOW, 0, 100).kind(), Shortage::Kind::queue_pairs);
    EXPECT_EQ(queue_pair_refusal(nullptr, "irdma0", EINVAL, 0, 100).kind(), Shortage::Kind::other);
}

TEST_F(Model, LinksOutliveADatagramQueueThatCannotBeRevived) {
    model::change("model0 no_reset");
    Rank a(1, left);
    Rank b(2, right);
    const Registration wrong_key{.local_keys = {0x7654321}};
    ASSERT_TRUE(a.send_datagram(b, {a.memory.data(), 1000, &wrong_key}, {5, false}));
    EXPECT_NE(a.completion(5).status, WorkStatus::ok);
    a.connect(b);
    Linked(a, b).expect_working();
    EXPECT_FALSE(a.send_datagram(b, a.buffer(0, 8), {5, false}));
}

TEST_F(Model, TheHandshakesQueuePairIsRevivedAfterAnError) {
    model::change("model0 mtu=1024");
    const Discovery discovery = tuned_discovery(left);
    const Hardware hardware(discovery);
    UdSocket socket(hardware.rails.front(), 7);
    const Address address = describe(discovery, 1);
    Path to_itself = find_paths(address, address, {}).at(0);
    to_itself.queue_pair = socket.number();
    to_itself.queue_key = 7;
    socket.send(to_itself, {.terms = {.mtu = 4096}}); // Too long for the port.
    await("a datagram", [&] {
        socket.send(to_itself, {.kind = Message::Kind::probe});
        const auto arrivals = socket.receive();
        return !arrivals.empty() && arrivals.front().message.kind == Message::Kind::probe;
    });
}

/// Pins pages until the limit refuses one.
class Hoard {
public:
    explicit Hoard(Rank& rank) : registrar_(rank.fabric.registrar()) {
        std::byte* page = rank.memory.data();
        for (Registration made; registrar_.register_memory(page, 1, Access::all, all_rails, made) == 0;) {
            held_.push_back(made);
        }
    }
    ~Hoard() {
        for (Registration& registration : held_) {
            registrar_.deregister(registration);
        }
    }

    [[nodiscard]] std::size_t bytes() const { return held_.size() * page_size(); }

private:
    Registrar& registrar_;
    std::vector<Registration> held_;
};

// These run under a locked-memory limit of 1 MiB.
TEST(ModelAtOneMebibyte, TheQueuesAreSmallAndTheAccountCoversThem) {
    Rank a(1, left);
    a.connect(a);
    Linked(a, a).expect_working();
    const std::size_t counted = a.fabric.own_pinned_bytes() + a.memory.size() + page_size();
    EXPECT_LE(a.fabric.own_pinned_bytes(), 256 * kib);
    const std::size_t taken = mib - Hoard(a).bytes();
    EXPECT_GE(counted, taken);
    EXPECT_LE(counted, taken + 32 * kib);
}

TEST(ModelAtOneMebibyte, ARefusedQueueAsksForMemoryAndMayBeTriedAgain) {
    Rank a(1, left);
    Rank b(2, right);
    {
        const Hoard hoard(a);
        a.connect(b);
        a.event(Kind::memory_wanted);
        const Event failure = a.event(Kind::connect_failed);
        EXPECT_THAT(failure.cause, HasSubstr("the locked-memory limit is 1024 KiB"));
        EXPECT_THAT(failure.remedy, HasSubstr("ulimit -l"));
        EXPECT_FALSE(failure.final);
    }
    a.connect(b);
    Linked(a, b).expect_working();
}

} // namespace
} // namespace ibring::verbs
