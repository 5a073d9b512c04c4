// Selection, addresses and pairing.
#include "fabric/verbs/connect/message.hpp"
#include "ports.hpp"

#include <gmock/gmock.h>

#include <map>
#include <random>

namespace ibring::verbs {
namespace {

using Names = std::vector<std::string>;
using testing::HasSubstr;
using testing::ThrowsMessage;

Names rails(const std::vector<Device>& devices, const Settings& settings = {}) {
    const Discovery discovery = discovered(devices, settings);
    Names names;
    for (const PortIndex rail : discovery.rails) {
        names.push_back(discovery.port(rail).name);
    }
    return names;
}

/// Also checks that the other end finds the same.
Names pairs(const Address& a, const Address& b) {
    const auto there = find_routes(a, b);
    const auto back = find_routes(b, a);
    EXPECT_EQ(there.size(), back.size());
    Names names;
    for (std::size_t i = 0; i < std::min(there.size(), back.size()); ++i) {
        EXPECT_EQ(there[i].local, back[i].remote);
        EXPECT_EQ(there[i].remote, back[i].local);
        EXPECT_FALSE(find_paths(a, b, there[i]).empty());
        names.push_back(a.ports[there[i].local].name + " " + b.ports[there[i].remote].name);
    }
    return names;
}

Names paths(const Address& a, const Address& b) {
    Names names;
    for (const Path& path : find_paths(a, b, find_routes(a, b).at(0))) {
        names.push_back(to_string(path.local) + " " + to_string(path.remote) + " " +
                        std::string(to_string(path.type)));
    }
    return names;
}

const std::vector<GidType> v2_only{GidType::roce_v2};

TEST(Subnets, ReadAndContain) {
    const auto address = [](const char* text) { return parse_subnet(text).value().address; };
    EXPECT_TRUE(parse_subnet("192.0.2.64/26")->contains(address("192.0.2.127")));
    EXPECT_FALSE(parse_subnet("192.0.2.64/26")->contains(address("192.0.2.128")));
    EXPECT_FALSE(parse_subnet("0.0.0.0/0")->contains(address("2001:db8::1")));
    EXPECT_EQ(to_string(*parse_subnet("2001:db8::/32")), "2001:db8::/32");
    for (const char* bad : {"", "rxe0", "mlx5_0:1", "10.0.0.0/33", "10.0.0.0/", "10.0.0.0/8x", "::/129"}) {
        EXPECT_FALSE(parse_subnet(bad)) << bad;
    }
}

TEST(Selection, PrefersRoceV2AndIpv4WhateverTheIndex) {
    const Discovery found = discovered({roce("a", {"fe80::1/64", "2001:db8::1/64", "10.0.0.1/24"})});
    EXPECT_EQ(found.port({}).preferred_gids.front().index, 5);
    EXPECT_THAT(found.port({}).gid_reason, HasSubstr("RoCE v2 with an IPv4"));
    EXPECT_EQ(discovered(found.devices, {.gid_index = 2}).port({}).preferred_gids.at(0).index, 2);
    EXPECT_EQ(discovered(found.devices, {.gid_index = 9}).problem->kind, Problem::Kind::no_address);
}

TEST(Pairing, AnAddressThatTwoHostsBothHaveIsNotAskedWhetherThePeerLives) {
    const auto rank_on = [](std::uint32_t host, const char* ip) {
        Address address =
            describe(discovered({infiniband("a", 7, "fe80::1/64")}), host, parse_subnet(ip)->address);
        address.liveness_port = 9;
        return address;
    };
    const auto port_asked = [&](const Address& peer) {
        return find_paths(rank_on(1, "192.0.2.1/24"), peer, {}).at(0).liveness_port;
    };
    EXPECT_EQ(port_asked(rank_on(1, "192.0.2.1/24")), 9);
    EXPECT_EQ(port_asked(rank_on(2, "192.0.2.2/24")), 9);
    EXPECT_EQ(port_asked(rank_on(2, "192.0.2.1/24")), 0);
}

TEST(Selection, FindsThePartitionAndPrefersFullMembership) {
    const std::vector devices{infiniband("a", 7, "fe80::1/64", {0, 0x7fff, 0x0005, 0x8005, 0xffff})};
    EXPECT_EQ(discovered(devices).port({}).pkey_index, 3);
    EXPECT_EQ(discovered({infiniband("a", 7, "fe80::1/64", {0x7fff, 0x0002})}).port({}).pkey_index, 0);
    EXPECT_EQ(discovered(devices, {.pkey = 0x7fff}).port({}).pkey_index, 4);
    EXPECT_EQ(discovered(devices, {.pkey = 5}).port({}).pkey_index, 3);
    EXPECT_EQ(discovered(devices, {.pkey = 0x8006}).problem->kind, Problem::Kind::no_partition);
}

TEST(Selection, ExplainsWhyThereIsNoRail) {
    Device device = infiniband("a", 7);
    EXPECT_EQ(discovered({}).problem->kind, Problem::Kind::no_device);
    EXPECT_EQ(discovered({device}, {.if_exclude = "a"}).problem->kind, Problem::Kind::not_selected);
    EXPECT_EQ(discovered({device}, {.connector = ConnectorChoice::rdmacm}).problem->kind,
              Problem::Kind::no_address);
    device.ports[0].state = "init";
    EXPECT_EQ(discovered({device}).problem->kind, Problem::Kind::no_subnet_manager);
    device.ports[0].state = "down";
    EXPECT_EQ(discovered({device}).problem->kind, Problem::Kind::link_down);
}

TEST(Selection, TakesDevicesPortsInterfacesAndSubnets) {
    const std::vector devices{roce("a", {"fe80::1/64", "10.0.0.1/24"}), roce("b", {"10.0.1.1/24"}),
                              iwarp("c", "10.0.2.1/24")};
    EXPECT_EQ(rails(devices), (Names{"a:1", "b:1"}));
    for (const char* word : {"a", "a:1", "eth-a", "10.0.0.0/24"}) {
        EXPECT_EQ(rails(devices, {.if_include = word}), Names{"a:1"}) << word;
        EXPECT_EQ(rails(devices, {.if_exclude = word}), Names{"b:1"}) << word;
    }
    EXPECT_EQ(rails(devices, {.if_include = "c, b:1"}), (Names{"b:1", "c:1"}));
    EXPECT_EQ(rails(devices, {.if_exclude = "a,b"}), Names{"c:1"});
    EXPECT_EQ(discovered(devices).connector, ConnectorChoice::ud);
    EXPECT_EQ(discovered(devices, {.if_include = "c"}).connector, ConnectorChoice::rdmacm);
    EXPECT_THROW(discovered(devices, {.if_include = "c", .connector = ConnectorChoice::ud}), Error);
}

TEST(Selection, ASubnetSelectsOnlyItsOwnAddresses) {
    const std::vector devices{roce("a", {"10.0.0.1/24", "10.0.1.1/24"})};
    for (const Settings& settings :
         {Settings{.if_include = "10.0.1.0/24"}, Settings{.if_exclude = "10.0.0.0/24"}}) {
        const Address address = host(1, devices, settings);
        ASSERT_EQ(address.ports.at(0).locators.size(), 1U);
        EXPECT_EQ(to_string(address.ports[0].locators[0].subnet), "10.0.1.1/24");
    }
}

TEST(Selection, OneListServesHostsOfManyKinds) {
    std::vector devices{roce("a", {"10.0.0.1/24"}), roce("b", {"10.0.1.1/24"})};
    devices[1].ports[0].state = "down";
    for (const char* word : {"z", "lo", "a:2", "eth9,10.9.0.0/16"}) {
        EXPECT_THAT([&] { rails(devices, {.if_include = word}); },
                    ThrowsMessage<Error>(HasSubstr("a:1 (eth-a)")));
        EXPECT_EQ(rails(devices, {.if_exclude = word}), Names{"a:1"});
        const Discovery mixed = discovered(devices, {.if_include = std::string(word) + ",a"});
        EXPECT_EQ(mixed.rail_names(), Names{"a:1"});
        EXPECT_TRUE(mixed.warnings.empty());
    }
    EXPECT_THAT([&] { rails(devices, {.if_include = "z,b:1"}); },
                ThrowsMessage<Error>(HasSubstr("b:1: the link is down")));
    const Discovery half = discovered(devices, {.if_include = "a,b:1"});
    EXPECT_EQ(half.rail_names(), Names{"a:1"});
    EXPECT_THAT(half.warnings.at(0).what(), HasSubstr("b:1: the link is down"));
    EXPECT_EQ(half.trouble(), "b:1: the link is down");
}

TEST(Selection, OrdersRailsByDistanceAndThenSpeed) {
    std::vector devices{infiniband("a", 1), infiniband("b", 2), infiniband("c", 3)};
    devices[0].distance = 20;
    devices[1].ports[0].megabits = 56000;
    EXPECT_EQ(rails(devices), (Names{"c:1", "b:1", "a:1"}));
    EXPECT_EQ(rails(devices, {.max_rails = 1}), Names{"c:1"});
}

TEST(Selection, KeepsOnlyTheBestNetworkUnlessToldOtherwise) {
    std::vector devices{roce("management", {"10.0.0.1/24"}), infiniband("fast", 2)};
    devices[1].distance = 20;
    EXPECT_EQ(rails(devices), Names{"fast:1"}) << "InfiniBand, at equal speeds";
    EXPECT_EQ(rails(devices, {.if_include = "fast,management"}), (Names{"management:1", "fast:1"}));

    devices[1] = iwarp("fast", "10.0.1.1/24");
    devices[0].ports[0].megabits = 25000;
    EXPECT_EQ(rails(devices), Names{"fast:1"}) << "speed comes before the link layer";
    EXPECT_THAT(discovered(devices).port({}).unused_because, HasSubstr("half as fast as fast:1"));
    EXPECT_EQ(rails(devices, {.if_exclude = "fast"}), Names{"management:1"});

    devices = {roce("plain", {"10.0.0.1/24"}), roce("able", {"10.0.1.1/24"})};
    devices[0].capabilities.ud = false;
    EXPECT_EQ(rails(devices), Names{"able:1"});
    EXPECT_EQ(discovered(devices).connector, ConnectorChoice::ud);
}

TEST(Selection, RanksSpreadOverEquallyNearRailsHoweverTheyAreDealtToSockets) {
    std::vector devices{infiniband("a", 1), infiniband("b", 2), infiniband("far", 3)};
    devices[2].distance = 20;
    devices = discovered(devices).devices;
    for (const std::size_t stride : {1U, 2U, 4U}) {
        std::map<Names, int> orders;
        for (std::size_t rank = 0; rank < 8; ++rank) {
            ++orders[select_rails(devices, {}, {rank * stride, 32}).rail_names()];
        }
        EXPECT_EQ(orders, (std::map<Names, int>{{{"a:1", "b:1", "far:1"}, 4}, {{"b:1", "a:1", "far:1"}, 4}}));
    }
}

TEST(Pairing, TheOtherPairsOnASubnetAreSpares) {
    const std::vector devices{infiniband("x", 1), infiniband("y", 2)};
    const Address a = host(1, devices);
    const std::vector<Route> spares = find_spare_routes(a, host(2, devices));
    ASSERT_EQ(spares.size(), 2U);
    for (const Route route : spares) {
        EXPECT_TRUE(route.spare && route.local != route.remote);
    }
    EXPECT_TRUE(find_spare_routes(a, a).empty());
    EXPECT_TRUE(find_spare_routes(host(1, {roce("x", {"10.0.0.1/24"}), roce("y", {"10.0.1.1/24"})}),
                                  host(2, {roce("x", {"10.0.0.2/24"}), roce("y", {"10.0.1.2/24"})}))
                    .empty());
}

TEST(Pairing, GoesBySubnetNotByOrder) {
    const Address a =
        host(1, {roce("x", {"fe80::1/64", "10.0.0.1/24"}), roce("y", {"fe80::2/64", "10.0.1.1/24"})});
    const Address b =
        host(2, {roce("x", {"fe80::3/64", "10.0.1.2/24"}), roce("y", {"fe80::4/64", "10.0.0.2/24"})});
    EXPECT_THAT(pairs(a, b), testing::UnorderedElementsAre("x:1 y:1", "y:1 x:1"));
    EXPECT_EQ(pairs(a, a), (Names{"x:1 x:1", "y:1 y:1"}));
    EXPECT_EQ(pairs(a, host(3, {roce("x", {"fe80::5/64", "10.0.1.3/24"})})), Names{"y:1 x:1"});
}

TEST(Pairing, IgnoresDecoysAndAddressesThatBothHostsHave) {
    const Address a = host(1, {roce("x", {"172.17.0.1/16", "10.9.0.1/24", "10.0.0.1/24"}, v2_only)});
    const Address b = host(2, {roce("x", {"172.17.0.1/16", "10.0.0.2/24", "10.8.0.1/24"}, v2_only)});
    EXPECT_EQ(paths(a, b), Names{"10.0.0.1 10.0.0.2 RoCE v2"});
}

TEST(Pairing, TriesRoutingAndThenTheSegmentWhenNoSubnetIsShared) {
    const Address a =
        host(1, {roce("x", {"fe80::1/64", "10.0.0.1/24"}, v2_only), roce("y", {"10.1.0.1/24"})});
    const Address b = host(2, {roce("x", {"fe80::2/64", "10.2.0.1/24"}), roce("y", {"10.3.0.1/24"})});
    EXPECT_EQ(pairs(a, b), (Names{"x:1 x:1", "y:1 y:1"}));
    EXPECT_EQ(paths(a, b), (Names{"10.0.0.1 10.2.0.1 RoCE v2", "fe80::1 fe80::2 RoCE v2"}));
}

TEST(Pairing, UsesAGidTypeThatBothHave) {
    const Address old_card = host(1, {roce("x", {"10.0.0.1/24"}, {GidType::roce_v1})});
    EXPECT_EQ(paths(old_card, host(2, {roce("x", {"10.0.0.2/24"})})), Names{"10.0.0.1 10.0.0.2 RoCE v1"});
    EXPECT_EQ(pairs(old_card, host(2, {roce("x", {"10.0.0.2/24"}, v2_only)})), Names{});
}

TEST(Pairing, InfinibandNeedsOneSubnetAndOnePartition) {
    const auto member = [](std::uint32_t id, std::uint16_t pkey, const char* gid = "fe80::1/64") {
        return host(id, {infiniband("x", static_cast<std::uint16_t>(40 + id), gid, {pkey})});
    };
    EXPECT_EQ(find_paths(member(1, 0x8005), member(2, 0x0005), {}).at(0).lid, 42);
    EXPECT_EQ(pairs(member(1, 0x0005), member(2, 0x0005)), Names{}) << "two limited members";
    EXPECT_EQ(pairs(member(1, 0x8005), member(2, 0x8006)), Names{});
    EXPECT_EQ(pairs(member(1, 0xffff), member(2, 0xffff, "fe80:0:0:1::1/64")), Names{});
    EXPECT_EQ(pairs(member(1, 0xffff), host(2, {roce("x", {"fe80::2/64"})})), Names{});
}

TEST(Pairing, OnOneSubnetEqualNamesMeetAndNoPortIsLeftOut) {
    std::vector devices{infiniband("x", 1), infiniband("y", 2)};
    const Address a = host(1, devices);
    devices[0].distance = 20;
    EXPECT_THAT(pairs(a, host(2, devices)), testing::UnorderedElementsAre("x:1 x:1", "y:1 y:1"));
    EXPECT_EQ(pairs(a, host(3, {infiniband("y", 3)})), (Names{"x:1 y:1", "y:1 y:1"}));
}

TEST(Pairing, BothEndsAlwaysAgree) {
    std::mt19937 random(1);
    const std::array addresses{"10.0.0.1/24", "10.0.0.2/24", "10.0.1.1/24",    "10.0.1.2/16",
                               "fe80::1/64",  "fe80::2/64",  "2001:db8::1/64", "2001:db8::2/64"};
    const auto any_host = [&] {
        std::vector<Device> devices;
        for (auto count = 1 + random() % 4; devices.size() < count;) {
            devices.push_back(
                roce(std::to_string(devices.size()), {addresses[random() % 8], addresses[random() % 8]}));
            devices.back().distance = random() % 2;
        }
        return host(random() % 2, devices);
    };
    std::size_t with_several = 0;
    for (int round = 0; round < 1000; ++round) {
        const Address a = any_host();
        const std::size_t count = pairs(a, any_host()).size();
        ASSERT_LE(count, max_rails);
        with_several += count > 1 ? 1 : 0;
        for (const Route route : find_routes(a, a)) {
            ASSERT_EQ(route.local, route.remote);
        }
    }
    EXPECT_GT(with_several, 100U);
}

TEST(Pairing, DifferentConnectorsAreAnError) {
    const Address a = host(1, {roce("x", {"10.0.0.1/24"})});
    const Address b = host(2, {roce("x", {"10.0.0.2/24"})}, {.disable = {.ud = true}});
    EXPECT_THAT([&] { find_routes(a, b); }, ThrowsMessage<Error>(HasSubstr("btl_ibring_connector")));
    EXPECT_EQ(pairs(a, host(3, {iwarp("x", "10.0.0.3/24")})), Names{});
}

TEST(Encoding, AddressesAreSmallAndEveryOtherLengthIsRefused) {
    Address cm = host(7, {iwarp("siw0", "2001:db8::1/64")});
    cm.ports[0].locators[0].service = 4791;
    for (const Address& address :
         {host(5, {infiniband("mlx5_0", 9)}), host(6, {roce("mlx5_0", {"fe80::1/64", "10.0.0.1/24"})}), cm}) {
        auto bytes = encode(address);
        EXPECT_LE(bytes.size(), 80U);
        EXPECT_EQ(decode_address(bytes), address);
        for (std::size_t length = 0; length < bytes.size(); ++length) {
            EXPECT_THROW(decode_address(Bytes(bytes).first(length)), Error);
        }
        bytes.emplace_back();
        EXPECT_THROW(decode_address(bytes), Error);
        bytes[0] = std::byte{'U'};
        EXPECT_FALSE(decode_address(bytes));
    }
}

TEST(Encoding, MessagesSurvivePaddingAndNonsenseIsDropped) {
    const Message good{
        wire_version, Message::Kind::accept, 1, 2, 3, 1, 2, 4, 5, {1024, 64, 16, 1U << 30, 100, true}};
    auto bytes = encode(good);
    EXPECT_EQ(bytes.size(), message_size);
    EXPECT_FALSE(decode_message(Bytes(bytes).first(message_size - 1)));
    bytes.resize(196);
    EXPECT_EQ(decode_message(bytes), good);

    const Datagram datagram{good, GidType::roce_v2, {1}, {2}, 3, true};
    EXPECT_EQ(encode(datagram).size(), datagram_size);
    EXPECT_EQ(decode_datagram(encode(datagram)), datagram);

    std::vector bad(6, good);
    bad[0].terms.mtu = 8192;
    bad[1].terms.read_depth = 0;
    bad[2].terms.max_transfer = 0;
    bad[3].from_rail = max_rails;
    bad[4].queue_pair = 1U << 24;
    bad[5].kind = static_cast<Message::Kind>(99);
    for (const Message& message : bad) {
        EXPECT_FALSE(decode_message(encode(message)));
    }
}

} // namespace
} // namespace ibring::verbs
