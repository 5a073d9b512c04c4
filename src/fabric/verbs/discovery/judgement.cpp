#include "fabric/verbs/discovery/judgement.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>

namespace ibring::verbs {
namespace {

std::string interface_of(const Port& port) {
    return port.interfaces.empty() ? "its network interface" : port.interfaces.front().name;
}

std::optional<Problem> check_state(const Port& port) {
    if (port.state == "active") {
        return std::nullopt;
    }
    if (port.link_layer != LinkLayer::infiniband) {
        return Problem{Problem::Kind::link_down, port.name, "the link is down",
                       fmt::format("check the cable, and bring {} up with ip link", interface_of(port))};
    }
    if (port.state == "down") {
        return Problem{Problem::Kind::link_down, port.name, "the link is down",
                       "check the cable and the switch port"};
    }
    return Problem{
        Problem::Kind::no_subnet_manager, port.name,
        fmt::format("the link is up, but no subnet manager has activated it (state {})", port.state),
        "start a subnet manager, such as opensm, on this fabric"};
}

std::optional<Problem> choose_partition(Port& port, const Settings& settings) {
    const auto partition = [](std::size_t pkey) { return pkey & 0x7fff; };
    // Limited members cannot talk to each other, so such a key is the last resort.
    const auto is_full_member = [&](std::size_t index) { return (port.pkeys[index] & 0x8000) != 0; };
    std::optional<std::size_t> best;
    for (std::size_t index = 0; index < port.pkeys.size(); ++index) {
        const std::size_t found = partition(port.pkeys[index]);
        const bool allowed = found != 0 && (settings.pkey == 0 || found == partition(settings.pkey));
        if (allowed && (!best || (is_full_member(index) && !is_full_member(*best)))) {
            best = index;
        }
    }
    if (!best) {
        return Problem{
            Problem::Kind::no_partition, port.name,
            settings.pkey != 0 ? fmt::format("the port is not in partition {:#x}", settings.pkey)
                               : "the port is in no partition",
            "set btl_ibring_pkey to one of the port's partitions, or have the subnet manager add it"};
    }
    port.pkey_index = static_cast<std::uint16_t>(*best);
    return std::nullopt;
}

std::string explain(const GidEntry& entry) {
    if (entry.type == GidType::infiniband) {
        return "the port's own GID; InfiniBand routes by LID";
    }
    const Gid& gid = entry.subnet.address;
    if (is_link_local(gid)) {
        return fmt::format("{} has only a link-local address, which reaches one Ethernet segment",
                           entry.interface);
    }
    return fmt::format("{} with an {} address on {}; a peer on the subnet of another GID is reached there",
                       to_string(entry.type), is_ipv4(gid) ? "IPv4" : "IPv6", entry.interface);
}

std::optional<Problem> choose_gids(Port& port, const Settings& settings) {
    port.preferred_gids = port.gids;
    if (settings.gid_index >= 0) {
        std::erase_if(port.preferred_gids,
                      [&](const auto& entry) { return entry.index != settings.gid_index; });
        if (port.preferred_gids.empty()) {
            return Problem{Problem::Kind::no_address, port.name,
                           fmt::format("the GID table has no entry {}", settings.gid_index),
                           "leave btl_ibring_gid_index unset, so that a GID is chosen"};
        }
        port.gid_reason = "btl_ibring_gid_index names it";
        return std::nullopt;
    }
    if (port.gids.empty()) {
        return Problem{Problem::Kind::no_address, port.name, "the GID table is empty",
                       fmt::format("give {} an IP address", interface_of(port))};
    }
    std::ranges::sort(port.preferred_gids, {}, [](const GidEntry& entry) {
        const Gid& gid = entry.subnet.address;
        const bool roce = entry.type != GidType::infiniband;
        return std::tuple(roce && is_link_local(gid), entry.type == GidType::roce_v1, !is_ipv4(gid),
                          entry.index);
    });
    if (port.link_layer == LinkLayer::infiniband) {
        port.preferred_gids.resize(1);
    }
    port.gid_reason = explain(port.preferred_gids.front());
    return std::nullopt;
}

std::optional<Problem> find_problem(Port& port, const Settings& settings) {
    if (auto problem = check_state(port)) {
        return problem;
    }
    if (port.link_layer == LinkLayer::iwarp) {
        if (routable_addresses(port).empty()) {
            return Problem{Problem::Kind::no_address, port.name,
                           "iWARP needs an IP address, and the port has none",
                           fmt::format("give {} an IP address", interface_of(port))};
        }
        return std::nullopt;
    }
    if (port.link_layer == LinkLayer::infiniband) {
        if (auto problem = choose_partition(port, settings)) {
            return problem;
        }
    }
    return choose_gids(port, settings);
}

} // namespace

void judge(Port& port, const Settings& settings) {
    port.problem = find_problem(port, settings);
}

std::vector<Subnet> routable_addresses(const Port& port) {
    std::vector<Subnet> addresses;
    for (const Interface& interface : port.interfaces) {
        std::ranges::copy_if(interface.addresses, std::back_inserter(addresses),
                             [](const Subnet& subnet) { return !is_link_local(subnet.address); });
    }
    std::ranges::stable_partition(addresses, [](const Subnet& subnet) { return is_ipv4(subnet.address); });
    return addresses;
}

std::string_view to_string(LinkLayer layer) {
    constexpr std::array names{"InfiniBand", "RoCE", "iWARP"};
    return names.at(static_cast<std::size_t>(layer));
}

std::string_view to_string(Problem::Kind kind) {
    constexpr std::array names{"no_device",     "no_device_node", "no_permission", "no_provider",
                               "device_failed", "unsupported",    "link_down",     "no_subnet_manager",
                               "no_address",    "no_partition",   "not_selected"};
    static_assert(names.size() == static_cast<std::size_t>(Problem::Kind::not_selected) + 1);
    return names.at(static_cast<std::size_t>(kind));
}

} // namespace ibring::verbs
