// GIDs and IP addresses share one form: 16 bytes, with IPv4 mapped to ::ffff:a.b.c.d.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace ibring::verbs {

using Gid = std::array<std::uint8_t, 16>;

enum class GidType : std::uint8_t { infiniband, roce_v1, roce_v2 };

/// The bits that precede an IPv4 address.
inline constexpr std::uint8_t ipv4_offset = 96;
inline constexpr Gid ipv4_base{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
inline constexpr Gid loopback_address{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 127, 0, 0, 1};

/// An address, and how many of its 128 bits name the network.
struct Subnet {
    Gid address{};
    std::uint8_t prefix = 128;

    [[nodiscard]] bool contains(const Gid& other) const;
    bool operator==(const Subnet&) const = default;
};

bool is_ipv4(const Gid& gid);
bool is_link_local(const Gid& gid);

/// Reads "192.0.2.0/24", "2001:db8::/32" or a lone address.
std::optional<Subnet> parse_subnet(std::string_view text);

std::string to_string(const Gid& gid);
std::string to_string(const Subnet& subnet);
std::string_view to_string(GidType type);

} // namespace ibring::verbs
