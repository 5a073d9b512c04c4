// Which of two processes' ports are linked, and by which addresses. No verbs calls.
#pragma once

#include "fabric/verbs/connect/address.hpp"

namespace ibring::verbs {

/// All that is needed to reach one port of a peer from one of ours.
struct Path {
    GidType type = GidType::infiniband;
    Gid local{};
    Gid remote{};
    std::uint16_t lid = 0;
    std::uint16_t service = 0;
    std::uint32_t queue_pair = 0;
    std::uint32_t queue_key = 0;
    bool needs_grh = false;          ///< The peer's port does.
    std::uint16_t mtu = largest_mtu; ///< Of the peer's port.
    std::uint64_t proof_address = 0;
    std::uint32_t proof_key = 0;
    Gid liveness_host{};
    std::uint16_t liveness_port = 0;

    bool operator==(const Path&) const = default;
};

/// At most `max_rails` routes. The peer finds the same, in the same order. Throws Error if only the choice
/// of connector keeps the two apart.
std::vector<Route> find_routes(const Address& own, const Address& peer);

/// The other pairs of ports on one subnet. They serve when cables are crossed, or when each end has lost
/// another port.
std::vector<Route> find_spare_routes(const Address& own, const Address& peer);

/// The ways that a route may work, likeliest first.
std::vector<Path> find_paths(const Address& own, const Address& peer, Route route);

} // namespace ibring::verbs
