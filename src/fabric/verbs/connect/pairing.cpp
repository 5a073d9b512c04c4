#include "fabric/verbs/connect/pairing.hpp"

#include "fabric/verbs/discovery/judgement.hpp"

#include <algorithm>
#include <tuple>

namespace ibring::verbs {
namespace {

/// The evidence that two addresses reach each other, strongest first.
enum class Reach { same_port, same_subnet, routed, same_segment_if_any };

struct RankedPath {
    Reach reach;
    Path path;
};

struct Pair {
    Reach reach;
    Rail a;
    Rail b;
};

std::optional<Reach> reach_between(const Subnet& a, const Subnet& b, GidType type, bool same_host) {
    const bool shared = a.contains(b.address) && b.contains(a.address);
    if (type == GidType::infiniband) {
        return shared ? std::optional(Reach::same_subnet) : std::nullopt;
    }
    // An address that two hosts both have, such as a container bridge's, leads to neither.
    if ((a.address == b.address && !same_host) || is_ipv4(a.address) != is_ipv4(b.address) ||
        is_link_local(a.address) != is_link_local(b.address)) {
        return std::nullopt;
    }
    // Every interface is in the link-local subnet, so sharing that says nothing.
    if (is_link_local(a.address)) {
        return Reach::same_segment_if_any;
    }
    if (shared) {
        return Reach::same_subnet;
    }
    return type == GidType::roce_v2 ? Reach::routed : Reach::same_segment_if_any;
}

/// The peer's port itself, where that has an IP address.
Gid liveness_host(const Address& own, const Address& peer, GidType type, const Gid& remote) {
    if (own.host_address == peer.host_address) {
        return loopback_address;
    }
    return type == GidType::infiniband || is_link_local(remote) ? peer.host_address : remote;
}

/// Two hosts may both have an address, such as a container bridge's. It then leads to neither, and nobody is
/// asked.
std::uint16_t liveness_port(const Address& own, const Address& peer) {
    return own.host_address == peer.host_address && own.host != peer.host ? 0 : peer.liveness_port;
}

Route route_between(const Address& own, Rail local, const Address& peer, Rail remote) {
    return {local, remote, std::max(std::min(own.ports[local].megabits, peer.ports[remote].megabits), 1U)};
}

std::vector<RankedPath> rank_paths(const Address& own, Rail local, const Address& peer, Rail remote) {
    const PortAddress& ours = own.ports.at(local);
    const PortAddress& theirs = peer.ports.at(remote);
    const bool same_host = own.host == peer.host;
    const bool same_port = same_host && ours.name == theirs.name;
    std::vector<RankedPath> paths;
    if (ours.link_layer != theirs.link_layer ||
        (ours.link_layer == LinkLayer::infiniband && !share_partition(ours.pkey, theirs.pkey))) {
        return paths;
    }
    for (const Locator& a : ours.locators) {
        for (const Locator& b : theirs.locators) {
            for (const GidType type : {GidType::roce_v2, GidType::roce_v1, GidType::infiniband}) {
                const auto reach = reach_between(a.subnet, b.subnet, type, same_host);
                if ((a.types & b.types & Locator::bit(type)) == 0 || !reach) {
                    continue;
                }
                paths.push_back({same_port && a.subnet == b.subnet ? Reach::same_port : *reach,
                                 {.type = type,
                                  .local = a.subnet.address,
                                  .remote = b.subnet.address,
                                  .lid = theirs.lid,
                                  .service = b.service,
                                  .queue_pair = theirs.queue_pair,
                                  .queue_key = peer.queue_key,
                                  .needs_grh = theirs.needs_grh,
                                  .mtu = theirs.mtu,
                                  .proof_address = theirs.proof_address,
                                  .proof_key = theirs.proof_key,
                                  .liveness_host = liveness_host(own, peer, type, b.subnet.address),
                                  .liveness_port = liveness_port(own, peer)}});
            }
        }
    }
    std::ranges::stable_sort(paths, {}, &RankedPath::reach);
    return paths;
}

/// The pairs with the best evidence that there is. Guesses are not mixed with knowledge.
std::vector<Pair> candidate_pairs(const Address& a, const Address& b) {
    std::vector<Pair> pairs;
    for (Rail i = 0; i < a.ports.size(); ++i) {
        for (Rail j = 0; j < b.ports.size(); ++j) {
            if (const auto paths = rank_paths(a, i, b, j); !paths.empty()) {
                pairs.push_back({paths.front().reach, i, j});
            }
        }
    }
    // Clusters are cabled alike, so equal names are likeliest to share a switch, or a fabric at all.
    std::ranges::stable_sort(pairs, {}, [&](const Pair& pair) {
        return std::tuple(pair.reach, a.ports[pair.a].name != b.ports[pair.b].name, pair.a + pair.b);
    });
    if (!pairs.empty()) {
        const Reach weakest = std::max(pairs.front().reach, Reach::same_subnet);
        std::erase_if(pairs, [&](const Pair& pair) { return pair.reach > weakest; });
    }
    return pairs;
}

std::vector<Pair> match(const Address& a, const Address& b) {
    const std::vector<Pair> candidates = candidate_pairs(a, b);
    std::vector<Pair> chosen;
    std::array<unsigned, max_rails> a_uses{};
    std::array<unsigned, max_rails> b_uses{};
    // First one to one. Then each port that is left over shares the least busy one on its subnet.
    for (unsigned uses = 0; uses < max_rails; ++uses) {
        for (const Pair& pair : candidates) {
            const auto [fewer, more] = std::minmax(a_uses[pair.a], b_uses[pair.b]);
            if (fewer == 0 && more == uses && (uses == 0 || pair.reach <= Reach::same_subnet)) {
                chosen.push_back(pair);
                ++a_uses[pair.a];
                ++b_uses[pair.b];
            }
        }
    }
    std::ranges::sort(chosen, {}, [](const Pair& pair) { return std::tuple(pair.a + pair.b, pair.a); });
    chosen.resize(std::min(chosen.size(), max_rails));
    return chosen;
}

void check_connectors(const Address& own, const Address& peer) {
    for (const PortAddress& ours : own.ports) {
        if (own.connector != peer.connector &&
            std::ranges::find(peer.ports, ours.link_layer, &PortAddress::link_layer) != peer.ports.end()) {
            throw Error(ours.name,
                        own.connector == ConnectorChoice::ud
                            ? "this rank uses the ud connector, and its peer uses rdmacm"
                            : "this rank uses the rdmacm connector, and its peer uses ud",
                        "set btl_ibring_connector to rdmacm for every rank");
        }
    }
}

} // namespace

std::vector<Route> find_routes(const Address& own, const Address& peer) {
    check_connectors(own, peer);
    // Both ends do the same sum, with the same address first.
    const bool own_first = encode(own) <= encode(peer);
    std::vector<Route> routes;
    for (const Pair& pair : own_first ? match(own, peer) : match(peer, own)) {
        routes.push_back(route_between(own, own_first ? pair.a : pair.b, peer, own_first ? pair.b : pair.a));
    }
    return routes;
}

std::vector<Route> find_spare_routes(const Address& own, const Address& peer) {
    const std::vector<Route> routes = find_routes(own, peer);
    const std::vector<Pair> candidates = candidate_pairs(own, peer);
    std::vector<Route> spares;
    if (candidates.empty() || candidates.front().reach != Reach::same_subnet) {
        return spares; // No cable lies between ranks that share a port, and guesses have no spares.
    }
    for (const Pair& pair : candidates) {
        const auto is_pair = [&](Route route) { return route.local == pair.a && route.remote == pair.b; };
        if (std::ranges::none_of(routes, is_pair)) {
            spares.push_back(route_between(own, pair.a, peer, pair.b));
            spares.back().spare = true;
        }
    }
    return spares;
}

std::vector<Path> find_paths(const Address& own, const Address& peer, Route route) {
    std::vector<Path> paths;
    if (route.local < own.ports.size() && route.remote < peer.ports.size()) {
        const auto ranked = rank_paths(own, route.local, peer, route.remote);
        for (const RankedPath& entry : ranked) {
            // With a shared subnet, an outage is no reason to go wandering over other networks.
            if (entry.reach == ranked.front().reach || ranked.front().reach >= Reach::routed) {
                paths.push_back(entry.path);
            }
        }
    }
    return paths;
}

} // namespace ibring::verbs
