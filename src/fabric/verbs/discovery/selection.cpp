// Which ports become rails, and how they connect. No verbs calls.
#include "fabric/verbs/discovery/discovery.hpp"
#include "fabric/verbs/discovery/judgement.hpp"
#include "fabric/verbs/discovery/port_list.hpp"
#include "ibring/registration.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>

namespace ibring::verbs {
namespace {

template <typename Test>
void leave_out(Discovery& discovery, const std::string& reason, Test test) {
    std::erase_if(discovery.rails, [&](PortIndex index) {
        Device& device = discovery.devices[index.device];
        Port& port = device.ports[index.port];
        if (!test(device, port)) {
            return false;
        }
        port.unused_because = reason;
        return true;
    });
}

/// Without a list from the user, keeps the ports of the host's best network. Any other would slow the
/// messages that it carried, and take from all rails what it lacks.
void keep_best_network(Discovery& discovery) {
    if (discovery.rails.empty()) {
        return;
    }
    const auto speed = [&](PortIndex index) { return discovery.port(index).megabits; };
    const Port& fastest = discovery.port(std::ranges::max(discovery.rails, {}, speed));
    leave_out(discovery, fmt::format("it is less than half as fast as {}", fastest.name),
              [&](const Device&, const Port& port) { return port.megabits < fastest.megabits / 2; });

    // Link layers are declared in order of preference.
    const PortIndex best = std::ranges::min(discovery.rails, {}, [&](PortIndex index) {
        const DeviceCapabilities& has = discovery.device(index).capabilities;
        return std::tuple(discovery.port(index).link_layer, -std::int64_t{speed(index)}, !has.ud, !has.srq,
                          !has.atomics);
    });
    const Port& model = discovery.port(best);
    const DeviceCapabilities& wanted = discovery.device(best).capabilities;
    leave_out(discovery, fmt::format("its link layer is not that of {}", model.name),
              [&](const Device&, const Port& port) { return port.link_layer != model.link_layer; });
    leave_out(
        discovery, fmt::format("it lacks UD, shared receive queues or atomics, which {} has", model.name),
        [&](const Device& device, const Port&) {
            const DeviceCapabilities& has = device.capabilities;
            return (wanted.ud && !has.ud) || (wanted.srq && !has.srq) || (wanted.atomics && !has.atomics);
        });
}

/// Lets ranks that are equally near several rails take turns in putting each first.
void spread_over_nearest(Discovery& discovery, auto nearness) {
    auto& rails = discovery.rails;
    const auto tied = static_cast<std::size_t>(std::ranges::count_if(
        rails, [&](PortIndex index) { return nearness(index) == nearness(rails.front()); }));
    if (tied < 2) {
        return;
    }
    // The sum of the rank's digits, because ranks that are dealt to sockets in turn share the last digit.
    std::size_t turn = 0;
    for (std::size_t rest = discovery.place.local_rank; rest != 0; rest /= tied) {
        turn += rest % tied;
    }
    const auto nearest = std::span(rails).first(tied);
    std::ranges::rotate(nearest, nearest.begin() + static_cast<std::ptrdiff_t>(turn % tied));
}

/// A device that fails is news, unlike a port without a cable.
void warn_of_failed_devices(Discovery& discovery, const Settings& settings) {
    for (const Device& device : discovery.devices) {
        if (device.problem && device.problem->kind == Problem::Kind::device_failed &&
            !lists_device(settings.if_exclude, device)) {
            discovery.warnings.push_back(device.problem->error());
        }
    }
}

void choose_connector(Discovery& discovery, const Settings& settings) {
    const auto without_ud = std::ranges::find_if(discovery.rails, [&](PortIndex index) {
        return settings.disable.ud || !discovery.device(index).capabilities.ud;
    });
    const bool ud_serves = without_ud == discovery.rails.end();
    if (settings.connector == ConnectorChoice::ud && !ud_serves) {
        throw Error(discovery.port(*without_ud).name, "btl_ibring_connector is ud, but the port has no UD",
                    "leave btl_ibring_connector at auto, or set it to rdmacm");
    }
    const bool ud = ud_serves && settings.connector != ConnectorChoice::rdmacm;
    discovery.connector = ud ? ConnectorChoice::ud : ConnectorChoice::rdmacm;
    if (ud) {
        return;
    }
    const std::string first = discovery.rails.empty() ? "" : discovery.port(discovery.rails.front()).name;
    const std::string cause = "rdma_cm needs an IP address, and the port has none";
    leave_out(discovery, cause,
              [](const Device&, const Port& port) { return routable_addresses(port).empty(); });
    if (discovery.rails.empty() && !first.empty()) {
        discovery.problem =
            Problem{Problem::Kind::no_address, first, cause,
                    "give its interface (IPoIB, on InfiniBand) an address, or use the ud connector"};
    }
}

Problem explain_absence(const std::vector<Device>& devices) {
    std::optional<Problem> found;
    for (const Device& device : devices) {
        found = found ? found : device.problem;
        for (const Port& port : device.ports) {
            if (!port.problem) {
                return {Problem::Kind::not_selected, port.name,
                        "no usable port is left: " + port.unused_because,
                        "change btl_ibring_if_include or btl_ibring_if_exclude"};
            }
            found = found ? found : port.problem;
        }
    }
    return found.value_or(
        Problem{Problem::Kind::no_device, "", "this host has no RDMA device",
                "load the adapter's kernel driver, or add a software one with rdma link add"});
}

} // namespace

std::vector<std::string> Discovery::rail_names() const {
    std::vector<std::string> names(rails.size());
    std::ranges::transform(rails, names.begin(), [&](PortIndex rail) { return port(rail).name; });
    return names;
}

std::string Discovery::trouble() const {
    if (problem) {
        return problem->error().device_and_cause();
    }
    for (const Device& device : devices) {
        for (const Port& port : device.ports) {
            if (port.problem) {
                return port.problem->error().device_and_cause();
            }
        }
    }
    return {};
}

Discovery select_rails(std::vector<Device> devices, const Settings& settings, Place place) {
    const bool listed = !settings.if_include.empty();
    Discovery discovery{.devices = std::move(devices), .place = place};
    if (listed) {
        discovery.warnings = check_included(settings.if_include, discovery.devices);
    } else {
        warn_of_failed_devices(discovery, settings);
    }
    for (std::size_t device = 0; device < discovery.devices.size(); ++device) {
        for (std::size_t port = 0; port < discovery.devices[device].ports.size(); ++port) {
            discovery.devices[device].ports[port].unused_because.clear();
            if (!discovery.port({device, port}).problem) {
                discovery.rails.push_back({device, port});
            }
        }
    }

    leave_out(discovery, "btl_ibring_if_include leaves it out", [&](const Device& device, Port& port) {
        return listed && !apply_port_list(settings.if_include, true, device, port);
    });
    leave_out(discovery, "btl_ibring_if_exclude names it", [&](const Device& device, Port& port) {
        return !apply_port_list(settings.if_exclude, false, device, port);
    });
    if (!listed) {
        keep_best_network(discovery);
    }
    choose_connector(discovery, settings);

    const auto nearness = [&](PortIndex index) {
        return std::tuple(discovery.device(index).distance, -std::int64_t{discovery.port(index).megabits});
    };
    std::ranges::stable_sort(discovery.rails, {}, nearness);
    const std::size_t limit = std::min(settings.max_rails, max_rails);
    std::size_t seen = 0;
    leave_out(discovery, fmt::format("btl_ibring_max_rails allows only the nearest {}", limit),
              [&](const Device&, const Port&) { return ++seen > limit; });
    // Only now, or two ranks might be left with no network in common.
    spread_over_nearest(discovery, nearness);

    if (discovery.rails.empty() && !discovery.problem) {
        discovery.problem = explain_absence(discovery.devices);
    }
    return discovery;
}

void assign_profiles(Discovery& discovery, const DeviceTable& table, const ParameterNames& given) {
    for (Device& device : discovery.devices) {
        table.apply(device.profile, device.identity(), given);
        if (device.profile.quirks.ignores_inline) {
            device.capabilities.max_inline = 0;
        }
    }
    for (const PortIndex rail : discovery.rails) {
        validate(discovery.device(rail).profile);
    }
}

} // namespace ibring::verbs
