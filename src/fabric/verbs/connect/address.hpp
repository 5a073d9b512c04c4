// What a process publishes so that others can reach its ports. No verbs calls.
#pragma once

#include "fabric/verbs/discovery/discovery.hpp"
#include "ibring/fabric.hpp"

namespace ibring::verbs {

/// One GID of a port or, with rdma_cm, one IP address.
struct Locator {
    Subnet subnet;
    std::uint8_t types = 0;    ///< A bit for each GidType. rdma_cm's addresses count as RoCE v2: routable.
    std::uint16_t service = 0; ///< Where rdma_cm listens.

    static constexpr std::uint8_t bit(GidType type) {
        return static_cast<std::uint8_t>(1U << static_cast<unsigned>(type));
    }
    bool operator==(const Locator&) const = default;
};

inline constexpr std::size_t max_locators = 8;

struct PortAddress {
    std::string name;
    LinkLayer link_layer = LinkLayer::infiniband;
    std::uint32_t megabits = 0;
    std::uint16_t lid = 0;         ///< InfiniBand only.
    std::uint16_t pkey = 0;        ///< InfiniBand only.
    std::uint32_t queue_pair = 0;  ///< Of the UD connector.
    std::vector<Locator> locators; ///< Best first.

    bool operator==(const PortAddress&) const = default;
};

struct Address {
    ConnectorChoice connector = ConnectorChoice::ud;
    std::uint32_t host = 0; ///< Equal for processes under one kernel.
    /// Of the UD connector. It is random, so a datagram for an earlier owner of a queue pair is dropped.
    std::uint32_t queue_key = 0;
    std::vector<PortAddress> ports; ///< By rail.

    bool operator==(const Address&) const = default;
};

/// Everything but what the connector fills in: `queue_key`, `queue_pair` and `service`.
Address describe(const Discovery& discovery, std::uint32_t host);

std::vector<std::byte> encode(const Address& address);
/// Empty for another fabric's address. Throws Error if it is malformed.
std::optional<Address> decode_address(Bytes bytes);

} // namespace ibring::verbs
