// Between the socket interface's addresses and ours.
#pragma once

#include "fabric/verbs/discovery/gid.hpp"

#include <netinet/in.h>

#include <cstring>

namespace ibring::verbs {

class SocketAddress {
public:
    SocketAddress(const Gid& address, std::uint16_t port) {
        if (is_ipv4(address)) {
            sockaddr_in v4{.sin_family = AF_INET, .sin_port = htons(port)};
            std::memcpy(&v4.sin_addr, &address[ipv4_offset / 8], sizeof v4.sin_addr);
            std::memcpy(&storage_, &v4, sizeof v4);
        } else {
            sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_port = htons(port)};
            std::memcpy(&v6.sin6_addr, address.data(), sizeof v6.sin6_addr);
            std::memcpy(&storage_, &v6, sizeof v6);
        }
    }

    sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage_); }

private:
    sockaddr_storage storage_{};
};

/// Empty for null, and for anything but IP.
inline std::optional<Gid> address_in(const sockaddr* socket) {
    Gid gid = ipv4_base;
    if (socket != nullptr && socket->sa_family == AF_INET) {
        std::memcpy(&gid[ipv4_offset / 8], &reinterpret_cast<const sockaddr_in*>(socket)->sin_addr,
                    sizeof(in_addr));
    } else if (socket != nullptr && socket->sa_family == AF_INET6) {
        std::memcpy(gid.data(), &reinterpret_cast<const sockaddr_in6*>(socket)->sin6_addr, gid.size());
    } else {
        return std::nullopt;
    }
    return gid;
}

} // namespace ibring::verbs
