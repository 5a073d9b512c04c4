#include "fabric/verbs/discovery/gid.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <charconv>

namespace ibring::verbs {

bool Subnet::contains(const Gid& other) const {
    for (unsigned bit = 0; bit < std::min<unsigned>(prefix, 128); bit += 8) {
        const unsigned ignored = 8 - std::min(8U, prefix - bit);
        if ((address[bit / 8] ^ other[bit / 8]) >> ignored != 0) {
            return false;
        }
    }
    return true;
}

bool is_ipv4(const Gid& gid) {
    return Subnet{ipv4_base, ipv4_offset}.contains(gid);
}

bool is_link_local(const Gid& gid) {
    return Subnet{{0xfe, 0x80}, 10}.contains(gid);
}

std::optional<Subnet> parse_subnet(std::string_view text) {
    const std::size_t slash = text.find('/');
    const std::string address(text.substr(0, slash));
    Subnet subnet{ipv4_base};
    unsigned offset = 0;
    if (inet_pton(AF_INET, address.c_str(), &subnet.address[ipv4_offset / 8]) == 1) {
        offset = ipv4_offset;
    } else if (inet_pton(AF_INET6, address.c_str(), subnet.address.data()) != 1) {
        return std::nullopt;
    }
    if (slash != std::string_view::npos) {
        const char* last = text.data() + text.size();
        unsigned bits = 0;
        const auto [end, error] = std::from_chars(text.data() + slash + 1, last, bits);
        if (error != std::errc{} || end != last || bits > 128 - offset) {
            return std::nullopt;
        }
        subnet.prefix = static_cast<std::uint8_t>(offset + bits);
    }
    return subnet;
}

std::string to_string(const Gid& gid) {
    std::array<char, INET6_ADDRSTRLEN> text{};
    const bool ipv4 = is_ipv4(gid);
    inet_ntop(ipv4 ? AF_INET : AF_INET6, &gid[ipv4 ? ipv4_offset / 8 : 0], text.data(), text.size());
    return text.data();
}

std::string to_string(const Subnet& subnet) {
    const int bits = subnet.prefix - (is_ipv4(subnet.address) ? ipv4_offset : 0);
    return to_string(subnet.address) + "/" + std::to_string(bits);
}

std::string_view to_string(GidType type) {
    switch (type) {
    case GidType::roce_v1:
        return "RoCE v1";
    case GidType::roce_v2:
        return "RoCE v2";
    case GidType::infiniband:
        break;
    }
    return "InfiniBand";
}

} // namespace ibring::verbs
