// The modelled hosts' ports: what each can do, and how it is addressed.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace model {

inline constexpr unsigned max_hosts = 16;
inline constexpr unsigned devices_per_host = 8;
inline constexpr unsigned ports_per_device = 2;
inline constexpr unsigned port_count = max_hosts * devices_per_host * ports_per_device;

/// Names one port of one host. The port's LID is one more.
using PortId = std::uint16_t;

constexpr PortId port_id(unsigned host, unsigned device, unsigned number) {
    return static_cast<PortId>((host * devices_per_host + device) * ports_per_device + number - 1);
}

constexpr unsigned host_of(PortId port) {
    return port / ports_per_device / devices_per_host;
}

/// The N of "nodeN".
std::optional<unsigned> host_named(std::string_view name);
std::string host_name(unsigned host);
std::string device_name(unsigned device);

/// docs/model.md explains each property. Those of a whole device are read from its first port.
struct Port {
    bool present = false;
    bool down = false;
    bool silent = false;
    bool fatal = false;
    bool no_ud = false;
    bool no_srq = false;
    bool no_atomics = false;
    bool no_reset = false;
    bool grh = false;
    bool ignores_inline = false;
    bool relaxed_only = false;
    bool unordered = false;
    bool backwards = false;
    bool corrupt_keys = false;
    bool corrupt_reads = false;
    bool stats = false;

    std::uint32_t gbits = 50;
    std::uint32_t latency_ns = 700;
    std::uint32_t fetch_ns = 400;
    std::uint32_t pin_ns = 16000;
    std::uint32_t pin_ns_per_kib = 60;
    std::uint32_t mtu = 4096;
    std::uint32_t path_mtu = 4096;
    std::uint32_t network = 0;
    std::uint32_t prefix = 0;
    std::uint32_t roce = 0;
    std::uint32_t numa = 0;
    std::uint32_t vendor = 0x02c9;
    std::uint32_t part = 4119;
    std::uint32_t max_inline = 512;
    std::uint32_t max_message = 1U << 30;
    std::uint32_t max_qp = 1U << 16;
    std::uint32_t lose_datagrams = 0;
    std::uint32_t lose_first_datagrams = 0;
    std::uint32_t repeat_datagrams = 0;

    std::array<std::uint16_t, 8> pkeys{0xffff};
    std::array<char, 32> driver{};

    /// Counts the times that `down` has changed, so that no process misses a short outage.
    std::uint32_t state_changes = 0;

    [[nodiscard]] bool promises_order() const { return !unordered && !backwards; }
};

using Ports = std::array<Port, port_count>;

/// In network byte order.
std::uint64_t guid_of(PortId id);
ibv_gid gid_of(const Ports& ports, PortId id);

/// The port that an address leads to from `from`, if any.
std::optional<PortId> resolve(const Ports& ports, PortId from, const ibv_ah_attr& address);

/// Whether a packet with this much payload gets from one port to the other.
inline bool passes(const Port& from, const Port& to, std::uint32_t payload) {
    const auto works = [](const Port& port) { return !port.down && !port.fatal; };
    const auto carries = [&](const Port& port) {
        return !port.silent && payload <= port.path_mtu && payload <= port.mtu;
    };
    return works(from) && works(to) &&
           (&from == &to || (from.network == to.network && carries(from) && carries(to)));
}

/// Two members of a partition may talk if at least one is a full member.
constexpr bool may_talk(std::uint16_t pkey, std::uint16_t other) {
    return ((pkey ^ other) & 0x7fff) == 0 && ((pkey | other) & 0x8000) != 0;
}

} // namespace model
