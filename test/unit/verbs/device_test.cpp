// The fabric on real verbs. Needs the guest, with rxe0, rxe1 and siw0, and root.
#include "ends.hpp"

#include <gmock/gmock.h>
#include <poll.h>
#include <sys/resource.h>

#include <cstring>
#include <filesystem>

namespace ibring::verbs {
namespace {

using Kind = Event::Kind;
using testing::HasSubstr;

struct Bed {
    const char* name;
    const char* interface;
    Settings settings;
};

void PrintTo(const Bed& bed, std::ostream* out) {
    *out << bed.name;
}

class OnEachBed : public testing::TestWithParam<Bed> {
protected:
    void TearDown() override {
        set_interface(GetParam().interface, true); // Other tests share the guest.
    }

    Settings settings = GetParam().settings;
};

INSTANTIATE_TEST_SUITE_P(
    Verbs, OnEachBed,
    testing::Values(Bed{"ud", "rail0", {.if_include = "rxe0"}},
                    Bed{"bare", "rail0", {.if_include = "rxe0", .disable = {false, true, true, true, true}}},
                    Bed{"rdmacm", "rail0", {.if_include = "rxe0", .disable = {.ud = true}}},
                    Bed{"iwarp", "rail2", {.if_include = "siw0"}}),
    testing::PrintToStringParamName());

TEST_P(OnEachBed, AStrangerThatMakesNoCallsAcceptsALink) {
    Rank a(1, settings);
    Rank b(2, settings);
    a.connect(b);
    await("the link", [&] { return a.fabric.has_events(); });
    Linked linked(a, b);
    EXPECT_EQ(linked.at_a.peer, 2U);
    EXPECT_EQ(linked.at_b.peer, 1U);
    EXPECT_EQ(linked.at_a.traits.name, linked.at_b.traits.name);
    EXPECT_TRUE(linked.at_a.traits.initiator);
    EXPECT_FALSE(linked.at_b.traits.initiator);
    linked.expect_working();
}

void expect_every_operation(Linked& linked) {
    auto& [a, b, at_a, at_b] = linked;
    Link& link = a.fabric.link(at_a.link);
    const auto target = a.target(at_a, b);
    linked.expect_working();

    for (const std::uint32_t length : {0U, 1U, at_a.traits.max_inline, at_a.traits.max_inline + 1, 5000U}) {
        std::memset(a.memory.data(), static_cast<int>(length % 100 + 1), 5000);
        Buffer source = a.buffer(0, length);
        source.registration = length <= at_a.traits.max_inline ? nullptr : source.registration;
        b.post_receive(at_b, b.buffer(8000, 6000), 5);
        a.fabric.write(link, source, b.address(16001), target, {3, false});
        a.fabric.send(link, source, {4, false});
        const Completion received = b.completion(5);
        EXPECT_EQ(received.status, WorkStatus::ok);
        EXPECT_EQ(received.length, length);
        EXPECT_EQ(received.link, at_b.link);
        EXPECT_EQ(std::memcmp(&b.memory[8000], a.memory.data(), length), 0);
        EXPECT_EQ(std::memcmp(&b.memory[16001], a.memory.data(), length), 0);
    }

    a.fabric.write(link, {}, 0, {}, {6, true});
    EXPECT_EQ(a.completion(6).status, WorkStatus::ok);
    linked.expect_working(); // On iWARP only this shows that the peer took the empty write.

    if (!at_a.traits.completes_remotely) {
        a.fabric.read(link, a.buffer(0, 0), 0, {}, {8, true});
        EXPECT_EQ(a.completion(8).status, WorkStatus::ok);
        linked.expect_working();
    }

    if (a.fabric.capabilities().atomics) {
        const auto old_value = [&](AtomicOperands operands) {
            a.fabric.atomic(link, a.buffer(8, 8), b.address(60000), target, operands, {7, true});
            EXPECT_EQ(a.completion(7).status, WorkStatus::ok);
            std::uint64_t value = 0;
            std::memcpy(&value, &a.memory[8], sizeof value);
            return value;
        };
        EXPECT_EQ(old_value({AtomicKind::fetch_add, 40}), 0U);
        EXPECT_EQ(old_value({AtomicKind::compare_swap, 9, 39}), 40U);
        EXPECT_EQ(old_value({AtomicKind::compare_swap, 9, 40}), 40U);
        EXPECT_EQ(old_value({AtomicKind::fetch_add, 0}), 9U);
    }
}

TEST_P(OnEachBed, EveryOperationMovesItsBytes) {
    Rank a(2, settings);
    Rank b(1, settings);
    a.connect(b);
    Linked linked(a, b);
    expect_every_operation(linked);
}

TEST_P(OnEachBed, AnArmedFabricWakesForAnEventOrACompletion) {
    Rank a(1, settings);
    Rank b(2, settings);
    const auto wakes = [&](int milliseconds) {
        pollfd watched{b.fabric.wake_descriptor(), POLLIN, 0};
        return poll(&watched, 1, milliseconds) == 1;
    };
    b.fabric.arm();
    EXPECT_FALSE(wakes(0));
    a.connect(b);
    EXPECT_TRUE(wakes(8000));
    b.fabric.arm();
    EXPECT_TRUE(wakes(0)) << "the event has not been taken";

    Linked linked(a, b);
    for (WorkId work = 5; work < 8; ++work) {
        while (b.fabric.next_event()) {
        }
        b.post_receive(linked.at_b, b.buffer(0, 100), work);
        b.fabric.arm();
        EXPECT_FALSE(wakes(0));
        a.fabric.send(a.fabric.link(linked.at_a.link), a.buffer(0, 10), {4, false});
        EXPECT_TRUE(wakes(8000));
        EXPECT_EQ(b.completion(work).length, 10U);
    }
}

TEST_P(OnEachBed, ARankLinksToItself) {
    Rank a(1, settings);
    a.connect(a);
    Linked linked(a, a);
    expect_every_operation(linked);
    a.fabric.close(linked.at_a.link);
}

TEST_P(OnEachBed, CrossingRequestsMakeOneLinkAndLeaveNothingOpen) {
    const auto descriptors = [] {
        return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
    };
    Rank a(1, settings);
    Rank b(2, settings);
    const auto before = descriptors();
    for (int round = 0; round < 20; ++round) {
        round % 2 == 0 ? (a.connect(b), b.connect(a)) : (b.connect(a), a.connect(b));
        Linked linked(a, b);
        ASSERT_EQ(linked.at_a.traits.name, linked.at_b.traits.name);
        linked.expect_working();
        a.fabric.close(linked.at_a.link);
        b.fabric.close(linked.at_b.link);
    }
    EXPECT_EQ(descriptors(), before);
}

TEST_P(OnEachBed, ANewerRequestReplacesTheLink) {
    Rank a(1, settings);
    Rank b(2, settings);
    a.connect(b);
    const Linked old(a, b);
    b.fabric.close(old.at_b.link);
    b.connect(a);
    await("the old link's end or the new link", [&] { return a.fabric.has_events(); });
    Linked fresh(b, a);
    a.fabric.close(old.at_a.link);
    EXPECT_NE(fresh.at_a.traits.name, old.at_a.traits.name);
    fresh.expect_working();
}

TEST_P(OnEachBed, TheEndsAgreeOnTheSmallerLimits) {
    Rank a(1, settings);
    settings.mtu = 512;
    settings.max_inline = 32;
    settings.max_transfer = 32 * kib;
    settings.read_depth = 1;
    Rank b(2, settings);
    a.connect(b);
    Linked linked(a, b);
    for (const Event& end : {linked.at_a, linked.at_b}) {
        EXPECT_EQ(end.traits.max_inline, settings.disable.inline_data ? 0U : 32U);
        EXPECT_EQ(end.traits.max_transfer, 32 * kib);
    }
    linked.expect_working();
}

TEST_P(OnEachBed, AWrongKeyFailsTheRead) {
    Rank a(1, settings);
    Rank b(2, settings);
    a.connect(b);
    const Linked linked(a, b);
    a.fabric.read(a.fabric.link(linked.at_a.link), a.buffer(0, 64), b.address(0), {0x123456}, {9, true});
    // siw only ends the connection, and does not pass on why.
    EXPECT_EQ(a.completion(9).status,
              linked.at_a.traits.completes_remotely ? WorkStatus::rejected : WorkStatus::flushed);
}

TEST_P(OnEachBed, ClosingKeepsTheMessagesThatHadArrived) {
    Rank a(1, settings);
    Rank b(2, settings);
    a.connect(b);
    Linked linked(a, b);
    b.post_receive(linked.at_b, b.buffer(40000, 100), 5);
    a.fabric.send(a.fabric.link(linked.at_a.link), a.buffer(0, 10), {4, false});
    linked.expect_working();
    b.fabric.close(linked.at_b.link);
    const Completion kept = b.completion(5);
    EXPECT_EQ(kept.link, linked.at_b.link);
    EXPECT_EQ(kept.length, 10U);
}

TEST_P(OnEachBed, APortThatComesBackConnectsAgain) {
    Rank a(1, settings);
    Rank b(2, settings);

    for (int round = 0; round < 2; ++round) {
        a.connect(b);
        Linked linked(a, b);
        linked.expect_working();
        set_interface(GetParam().interface, false);
        for (auto [rank, link] : {std::pair(&a, linked.at_a.link), std::pair(&b, linked.at_b.link)}) {
            EXPECT_NE(rank->event(Kind::rail_down).cause, "");
            rank->fabric.close(link);
        }
        a.connect(b);
        EXPECT_FALSE(a.event(Kind::connect_failed).final);
        set_interface(GetParam().interface, true);
        a.event(Kind::rail_up);
        b.event(Kind::rail_up);
    }
}

TEST(Verbs, ClosingReturnsASharedReceiveThatWasHalfFilled) {
    const Settings settings{.if_include = "rxe0"};
    Rank a(1, settings);
    Rank b(2, settings);
    for (WorkId round = 100; round < 140; ++round) {
        a.connect(b);
        const Linked linked(a, b);
        b.post_receive(linked.at_b, b.buffer(0, 9000), round);
        // The first packet leaves, and the second runs off the sender's registration.
        a.memory.end()[-5000] = static_cast<std::byte>(round);
        a.fabric.send(a.fabric.link(linked.at_a.link), a.buffer(a.memory.size() - 5000, 9000), {4, true});
        EXPECT_EQ(a.completion(4).status, WorkStatus::rejected);
        await("the first packet", [&] { return b.memory[0] == static_cast<std::byte>(round); });
        a.fabric.close(linked.at_a.link);
        b.fabric.close(linked.at_b.link);
        EXPECT_EQ(b.completion(round).status, WorkStatus::flushed);
    }
}

TEST(Verbs, LinkLocalAddressesAreEnough) {
    const Settings settings{.if_include = "rxe0", .gid_index = 0};
    const Discovery found = discover(settings);
    ASSERT_TRUE(is_link_local(found.port(found.rails.at(0)).preferred_gids.at(0).subnet.address));
    Rank a(1, settings);
    Rank b(2, settings);
    a.connect(b);
    Linked(a, b).expect_working();
}

TEST(Verbs, ASilentPeerFailsTheAttempt) {
    const Settings settings{.if_include = "rxe0"};
    Rank a(1, settings);
    const auto gone = Rank(2, settings).fabric.address();
    a.fabric.connect(2, gone, {});
    const Event failure = a.event(Kind::connect_failed);
    EXPECT_THAT(failure.cause, HasSubstr("did not answer"));
    EXPECT_FALSE(failure.final);
}

TEST(Verbs, TheUdQueuePairIsRevivedAfterAnError) {
    const Settings settings{.if_include = "rxe0"};
    Rank a(1, settings);
    Rank b(2, settings);
    const Address address = decode_address(a.fabric.address()).value();
    const Path path = find_paths(address, address, {}).at(0);

    // A datagram that is too long for a's buffers.
    const Hardware hardware(discover(settings), settings);
    const LocalPort& port = hardware.rails.front();
    ibv_cq* queue = port.completions.get();
    ibv_qp_init_attr shape{
        .send_cq = queue, .recv_cq = queue, .cap = {1, 1, 1, 1, 400}, .qp_type = IBV_QPT_UD};
    const QueuePair sender(ibv_create_qp(port.adapter.domain.get(), &shape));
    for (const auto& [state, fields] :
         {std::pair(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY), std::pair(IBV_QPS_RTR, 0),
          std::pair(IBV_QPS_RTS, int{IBV_QP_SQ_PSN})}) {
        ibv_qp_attr to{.qp_state = state, .port_num = 1};
        ASSERT_EQ(ibv_modify_qp(sender.get(), &to, IBV_QP_STATE | fields), 0);
    }
    ibv_ah_attr way = port.address_of(path);
    const AddressHandle destination(ibv_create_ah(port.adapter.domain.get(), &way));
    ibv_sge piece{b.address(0), 400, 0};
    ibv_send_wr request{
        .sg_list = &piece, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE};
    request.wr.ud = {destination.get(), path.queue_pair, path.queue_key};
    ibv_send_wr* refused = nullptr;
    ASSERT_EQ(ibv_post_send(sender.get(), &request, &refused), 0);

    b.connect(a);
    Linked(b, a).expect_working();
}

TEST(Verbs, AnIdleFabricNeverWakes) {
    Rank a(1, {});
    Rank b(2, {});
    a.connect(b);
    Linked(a, b).expect_working();
    const auto switches = [] {
        rusage all{};
        rusage own{};
        std::this_thread::sleep_for(300ms);
        getrusage(RUSAGE_SELF, &all);
        getrusage(RUSAGE_THREAD, &own);
        return all.ru_nvcsw - own.ru_nvcsw;
    };
    const auto before = switches();
    EXPECT_EQ(switches(), before);
}

TEST(Verbs, EachRailLinksToItsOwnSubnet) {
    Rank a(1, {});
    Rank b(2, {.if_include = "192.0.2.64/26"});
    EXPECT_EQ(a.fabric.capabilities().rails, 2U) << "siw0 is left out beside RoCE";
    EXPECT_EQ(a.fabric.registrar().charges_per_page(all_rails), 2U);
    ASSERT_EQ(a.fabric.routes(b.fabric.address()).size(), 1U);
    a.connect(b);
    Linked linked(a, b);
    EXPECT_EQ(a.fabric.rail_name(linked.at_a.route.local), "rxe1:1");
    linked.expect_working();
}

TEST(Verbs, OneRailWithoutAtomicsTurnsThemOff) {
    EXPECT_TRUE(Rank(1, {.if_include = "rxe0"}).fabric.capabilities().atomics);
    const Rank mixed(1, {.if_include = "rxe0,siw0"});
    ASSERT_EQ(mixed.fabric.capabilities().rails, 2U);
    EXPECT_FALSE(mixed.fabric.capabilities().atomics);
}

TEST(Verbs, TheOtherRailOutlivesAFailedDevice) {
    Rank a(1, {.cq_size = 4});
    Rank b(2, {});
    a.connect(b, 1);
    const Linked doomed(a, b);
    // An overrun is the one fatal event that Soft-RoCE can be made to raise.
    for (int i = 0; i < 32; ++i) {
        a.fabric.write(a.fabric.link(doomed.at_a.link), {}, 0, {}, {1, true});
    }
    EXPECT_EQ(a.event(Kind::rail_down).route.local, 1);
    a.fabric.close(doomed.at_a.link);
    a.connect(b, 1);
    EXPECT_THAT(a.event(Kind::connect_failed).cause, HasSubstr("the device has failed"));

    a.fabric.registrar().deregister(a.pinned);
    ASSERT_EQ(a.fabric.registrar().register_memory(a.memory.data(), a.memory.size(), Access::all, all_rails,
                                                   a.pinned),
              0);
    EXPECT_EQ(a.pinned.local_keys[1], 0U);
    a.connect(b, 0);
    Linked(a, b).expect_working();
}

TEST(Verbs, AnAddressThatMovesInTheGidTableIsFoundAgain) {
    const Settings settings{.if_include = "192.0.2.64/26"};
    Rank a(1, settings);
    Rank b(2, settings);
    const auto index = [&] {
        const Discovery now = discover(settings);
        return now.port(now.rails.at(0)).preferred_gids.at(0).index;
    };
    const int before = index();
    shell("printf 'addr del 192.0.2.65/26 dev rail1\\naddr add 203.0.113.1/24 dev rail1\\n' | ip -batch -");
    await("the decoy's GID", [] { return !discover({.if_include = "203.0.113.0/24"}).rails.empty(); });
    shell("ip addr add 192.0.2.65/26 dev rail1");
    await("the address's GID", [&] { return !discover(settings).rails.empty(); });
    EXPECT_NE(index(), before);
    a.connect(b);
    Linked(a, b).expect_working();
    shell("ip -4 addr flush dev rail1 && ip addr add 192.0.2.65/26 dev rail1");
}

TEST(Verbs, TheLockedMemoryLimitIsNamed) {
    const Discovery found = discover({.if_include = "rxe0"});
    const auto start_as_a_user = [&] {
        const rlimit limit{4096, 4096};
        if (setrlimit(RLIMIT_MEMLOCK, &limit) == 0 && setuid(65534) == 0) {
            try {
                const VerbsFabric fabric(found, {}, {}, 1);
            } catch (const Error& error) {
                std::fputs(error.what(), stderr);
            }
        }
        _exit(0);
    };
    EXPECT_EXIT(start_as_a_user(), testing::ExitedWithCode(0), "limit is 4 KiB.*ulimit -l");
}

} // namespace
} // namespace ibring::verbs
