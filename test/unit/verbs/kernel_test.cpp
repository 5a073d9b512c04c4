// What only the kernel's drivers can show. Needs the guest, with rxe0, rxe1 and siw0, and root.
#include "ends.hpp"

#include <gmock/gmock.h>

namespace ibring::verbs {
namespace {

using Kind = Event::Kind;
using testing::HasSubstr;

TEST(Kernel, ClosingReturnsASharedReceiveThatWasHalfFilled) {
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

TEST(Kernel, LinkLocalAddressesAreEnough) {
    const Settings settings{.if_include = "rxe0", .gid_index = 0};
    const Discovery found = discover(settings);
    ASSERT_TRUE(is_link_local(found.port(found.rails.at(0)).preferred_gids.at(0).subnet.address));
    Rank a(1, settings);
    Rank b(2, settings);
    a.connect(b);
    Linked(a, b).expect_working();
}

TEST(Kernel, EachRailLinksToItsOwnSubnet) {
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

TEST(Kernel, OneRailWithoutAtomicsTurnsThemOff) {
    EXPECT_TRUE(Rank(1, {.if_include = "rxe0"}).fabric.capabilities().atomics);
    const Rank mixed(1, {.if_include = "rxe0,siw0"});
    ASSERT_EQ(mixed.fabric.capabilities().rails, 2U);
    EXPECT_FALSE(mixed.fabric.capabilities().atomics);
}

TEST(Kernel, TheOtherRailOutlivesAFailedDevice) {
    Discovery tiny_queues = tuned_discovery({});
    for (Device& device : tiny_queues.devices) {
        device.profile.cq_size = 4;
    }
    Rank a(tiny_queues, 1);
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

TEST(Kernel, AnAddressThatMovesInTheGidTableIsFoundAgain) {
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

} // namespace
} // namespace ibring::verbs
