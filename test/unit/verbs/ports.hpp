// Made-up devices, for what no test bed has.
#pragma once

#include "fabric/verbs/connect/address.hpp"
#include "fabric/verbs/discovery/judgement.hpp"

namespace ibring::verbs {

inline Device device_with(const std::string& name, Port port) {
    port.name = name + ":1";
    port.state = "active";
    port.megabits = 100000;
    port.mtu = 4096;
    return {.name = name, .capabilities = {.ud = port.link_layer != LinkLayer::iwarp}, .ports = {port}};
}

/// The GID table lists the addresses in this order, once for each type.
inline Device roce(const std::string& name, const std::vector<const char*>& addresses,
                   const std::vector<GidType>& types = {GidType::roce_v1, GidType::roce_v2}) {
    Port port{.link_layer = LinkLayer::roce, .interfaces = {{"eth-" + name}}};
    for (const char* text : addresses) {
        const Subnet subnet = parse_subnet(text).value();
        port.interfaces[0].addresses.push_back(subnet);
        for (const GidType type : types) {
            port.gids.push_back({static_cast<int>(port.gids.size()), type, subnet, "eth-" + name});
        }
    }
    return device_with(name, port);
}

inline Device iwarp(const std::string& name, const char* address) {
    return device_with(name, {.link_layer = LinkLayer::iwarp,
                              .interfaces = {{"eth-" + name, {parse_subnet(address).value()}}}});
}

inline Device infiniband(const std::string& name, std::uint16_t lid, const char* gid = "fe80::1/64",
                         const std::vector<std::uint16_t>& pkeys = {0xffff}) {
    return device_with(
        name, {.lid = lid, .pkeys = pkeys, .gids = {{0, GidType::infiniband, parse_subnet(gid).value()}}});
}

inline Discovery discovered(std::vector<Device> devices, const Settings& settings = {}) {
    for (Device& device : devices) {
        for (Port& port : device.ports) {
            judge(port, settings);
        }
    }
    return select_rails(std::move(devices), settings);
}

inline Address host(std::uint32_t identity, std::vector<Device> devices, const Settings& settings = {}) {
    return describe(discovered(std::move(devices), settings), identity);
}

} // namespace ibring::verbs
