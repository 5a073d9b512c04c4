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
inline constexpr std::uint16_t smallest_mtu = 256;
inline constexpr std::uint16_t largest_mtu = 4096;

/// The port's MTU, within the profile's and what verbs can name.
std::uint16_t usable_mtu(std::uint32_t active, const Settings& profile);

struct PortAddress {
    std::string name;
    LinkLayer link_layer = LinkLayer::infiniband;
    std::uint32_t megabits = 0;
    std::uint16_t mtu = largest_mtu;
    // On InfiniBand.
    std::uint16_t lid = 0;
    std::uint16_t pkey = 0;
    bool needs_grh = false;
    // With the UD connector.
    std::uint32_t queue_pair = 0; ///< For handshakes.
    std::uint32_t datagram_queue_pair = 0;
    // With rdma_cm: memory that anyone may write and read, to prove a path.
    std::uint64_t proof_address = 0;
    std::uint32_t proof_key = 0;
    std::vector<Locator> locators; ///< Best first.

    bool operator==(const PortAddress&) const = default;
};

struct Address {
    ConnectorChoice connector = ConnectorChoice::ud;
    std::uint32_t host = 0; ///< Equal for processes under one kernel.
    /// Of the UD connector. It is random, so a datagram for an earlier owner of a queue pair is dropped.
    std::uint32_t queue_key = 0;
    std::vector<PortAddress> ports; ///< By rail.
    /// Where Liveness listens. The port is 0 if it does not.
    Gid host_address{};
    std::uint16_t liveness_port = 0;

    /// The longest datagram that the process takes. At this size one passes any Ethernet.
    [[nodiscard]] std::uint32_t datagram_size() const;

    bool operator==(const Address&) const = default;
};

/// What discovery knows. The fabric and its connector fill in their keys, queue pairs and ports.
Address describe(const Discovery& discovery, std::uint32_t host, const Gid& host_address = {});

std::vector<std::byte> encode(const Address& address);
/// Empty for another fabric's address. Throws Error if it is malformed.
std::optional<Address> decode_address(Bytes bytes);

} // namespace ibring::verbs
