// Which ports become rails, and how they connect. No verbs calls.
#include "common/text.hpp"
#include "fabric/verbs/discovery/discovery.hpp"
#include "fabric/verbs/discovery/judgement.hpp"
#include "ibring/registration.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <tuple>

namespace ibring::verbs {
namespace {

/// One word of if_include or if_exclude.
class Selector {
public:
    explicit Selector(std::string_view word) : word_(word), subnet_(parse_subnet(word)) {}

    [[nodiscard]] const std::string& word() const { return word_; }

    [[nodiscard]] bool names(const Device& device) const {
        return word_ == device.name || word_.starts_with(device.name + ":");
    }

    [[nodiscard]] bool covers(std::string_view interface, const Gid& address) const {
        return word_ == interface || (subnet_ && subnet_->contains(address));
    }

    [[nodiscard]] bool covers_whole(const Device& device, const Port& port) const {
        return word_ == device.name || word_ == port.name;
    }

    [[nodiscard]] bool touches(const Device& device, const Port& port) const {
        return covers_whole(device, port) ||
               std::ranges::any_of(port.interfaces, [&](const Interface& interface) {
                   return word_ == interface.name ||
                          std::ranges::any_of(interface.addresses, [&](const Subnet& subnet) {
                              return covers(interface.name, subnet.address);
                          });
               });
    }

private:
    std::string word_;
    std::optional<Subnet> subnet_;
};

std::string known_names(const std::vector<Device>& devices) {
    std::vector<std::string> names;
    for (const Device& device : devices) {
        if (device.ports.empty()) {
            names.push_back(device.name);
        }
        for (const Port& port : device.ports) {
            names.push_back(port.interfaces.empty()
                                ? port.name
                                : fmt::format("{} ({})", port.name, port.interfaces.front().name));
        }
    }
    return names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", "));
}

/// Throws unless the word names something, and something usable where it is to be included.
void check(const Selector& selector, const std::vector<Device>& devices, bool including) {
    const Problem* problem = nullptr;
    for (const Device& device : devices) {
        if (device.problem && selector.names(device)) {
            problem = &*device.problem;
        }
        for (const Port& port : device.ports) {
            if (selector.touches(device, port)) {
                if (!port.problem) {
                    return;
                }
                problem = &*port.problem;
            }
        }
    }
    const char* parameter = including ? "btl_ibring_if_include" : "btl_ibring_if_exclude";
    if (problem == nullptr) {
        throw Error(
            "",
            fmt::format("{} names '{}', which is no RDMA device, port, interface or subnet of this host",
                        parameter, selector.word()),
            fmt::format("correct {}; this host's ports are: {}", parameter, known_names(devices)));
    }
    if (including) {
        throw problem->error();
    }
}

std::vector<Selector> read_selectors(const std::string& list, const std::vector<Device>& devices,
                                     bool including) {
    std::vector<Selector> selectors;
    for (const std::string_view word : split(list, ',')) {
        if (!word.empty()) {
            check(selectors.emplace_back(word), devices, including);
        }
    }
    return selectors;
}

/// Applies the list to a usable port, and says whether it remains. An interface or a subnet selects only
/// its own addresses, so that one VLAN of a port can be chosen or left out.
bool apply(const std::vector<Selector>& selectors, bool including, const Device& device, Port& port) {
    const auto any = [&](auto test) { return std::ranges::any_of(selectors, test); };
    if (!any([&](const Selector& selector) { return selector.touches(device, port); })) {
        return !including;
    }
    if (any([&](const Selector& selector) { return selector.covers_whole(device, port); })) {
        return including;
    }
    const auto unwanted = [&](std::string_view interface, const Gid& address) {
        return including !=
               any([&](const Selector& selector) { return selector.covers(interface, address); });
    };
    Port narrowed = port;
    for (Interface& interface : narrowed.interfaces) {
        std::erase_if(interface.addresses,
                      [&](const Subnet& subnet) { return unwanted(interface.name, subnet.address); });
    }
    // Link-local addresses alone would keep the user's excluded network in use.
    if (!including && routable_addresses(narrowed).empty()) {
        return false;
    }
    if (port.link_layer == LinkLayer::roce) {
        std::erase_if(narrowed.preferred_gids,
                      [&](const GidEntry& entry) { return unwanted(entry.interface, entry.subnet.address); });
        if (narrowed.preferred_gids.empty()) {
            return false;
        }
        if (narrowed.preferred_gids.front().index != port.preferred_gids.front().index) {
            narrowed.gid_reason = "the best that the selection of interfaces and subnets leaves";
        }
    }
    port = std::move(narrowed);
    return true;
}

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

Discovery select_rails(std::vector<Device> devices, const Settings& settings) {
    const auto included = read_selectors(settings.if_include, devices, true);
    const auto excluded = read_selectors(settings.if_exclude, devices, false);
    Discovery discovery{std::move(devices)};
    for (std::size_t device = 0; device < discovery.devices.size(); ++device) {
        for (std::size_t port = 0; port < discovery.devices[device].ports.size(); ++port) {
            if (!discovery.port({device, port}).problem) {
                discovery.rails.push_back({device, port});
            }
        }
    }

    leave_out(discovery, "btl_ibring_if_include leaves it out", [&](const Device& device, Port& port) {
        return !included.empty() && !apply(included, true, device, port);
    });
    leave_out(discovery, "btl_ibring_if_exclude names it",
              [&](const Device& device, Port& port) { return !apply(excluded, false, device, port); });
    const auto is_iwarp = [&](PortIndex index) {
        return discovery.port(index).link_layer == LinkLayer::iwarp;
    };
    if (included.empty() && !std::ranges::all_of(discovery.rails, is_iwarp)) {
        leave_out(discovery, "iWARP is used beside InfiniBand or RoCE only if btl_ibring_if_include names it",
                  [](const Device&, const Port& port) { return port.link_layer == LinkLayer::iwarp; });
    }
    choose_connector(discovery, settings);

    std::ranges::stable_sort(discovery.rails, {}, [&](PortIndex index) {
        return std::tuple(discovery.device(index).distance, -std::int64_t{discovery.port(index).megabits});
    });
    const std::size_t limit = std::min(settings.max_rails, max_rails);
    std::size_t seen = 0;
    leave_out(discovery, fmt::format("btl_ibring_max_rails allows only the nearest {}", limit),
              [&](const Device&, const Port&) { return ++seen > limit; });

    if (discovery.rails.empty() && !discovery.problem) {
        discovery.problem = explain_absence(discovery.devices);
    }
    return discovery;
}

} // namespace ibring::verbs
