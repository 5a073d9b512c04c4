#include "subnet/port.hpp"

#include <endian.h>

#include <cstring>

namespace model {

std::optional<unsigned> host_named(std::string_view name) {
    for (unsigned host = 0; host < max_hosts; ++host) {
        if (name == host_name(host)) {
            return host;
        }
    }
    return std::nullopt;
}

std::string host_name(unsigned host) {
    return "node" + std::to_string(host);
}

std::string device_name(unsigned device) {
    return "model" + std::to_string(device);
}

std::uint64_t guid_of(PortId id) {
    return htobe64(0x0200000000000001 + id);
}

ibv_gid gid_of(const Ports& ports, PortId id) {
    const Port& port = ports[id];
    ibv_gid gid{};
    if (port.roce == 0) {
        gid.global = {htobe64((0xfe80ULL << 48) + port.prefix), guid_of(id)};
    } else {
        // ::ffff:10.ROCE.HOST.PORT
        const std::uint64_t within_host = id % (devices_per_host * ports_per_device) + 1;
        gid.global.interface_id = htobe64(0xffff0a000000 | port.roce << 16 | host_of(id) << 8 | within_host);
    }
    return gid;
}

std::optional<PortId> resolve(const Ports& ports, PortId from, const ibv_ah_attr& address) {
    const auto has_gid = [&](PortId id) {
        const ibv_gid gid = gid_of(ports, id);
        return std::memcmp(gid.raw, address.grh.dgid.raw, sizeof gid.raw) == 0;
    };
    if (ports[from].roce != 0) {
        for (PortId id = 0; id < port_count; ++id) {
            if (ports[id].present && ports[id].roce != 0 && has_gid(id)) {
                return id;
            }
        }
        return std::nullopt;
    }
    const auto id = static_cast<PortId>(address.dlid - 1);
    if (id >= port_count || !ports[id].present || ports[id].roce != 0) {
        return std::nullopt;
    }
    const bool header_fits = address.is_global != 0 ? has_gid(id) : !ports[id].grh;
    return header_fits ? std::optional(id) : std::nullopt;
}

} // namespace model
