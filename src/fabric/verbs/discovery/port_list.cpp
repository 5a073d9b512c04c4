#include "fabric/verbs/discovery/port_list.hpp"

#include "common/text.hpp"
#include "fabric/verbs/discovery/judgement.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace ibring::verbs {
namespace {

/// One word of if_include or if_exclude.
class Selector {
public:
    explicit Selector(std::string_view word) : word_(word), subnet_(parse_subnet(word)) {}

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

std::vector<Selector> read_selectors(std::string_view list) {
    std::vector<Selector> selectors;
    for (const std::string_view word : split(list, ',')) {
        if (!word.empty()) {
            selectors.emplace_back(word);
        }
    }
    return selectors;
}

} // namespace

bool apply_port_list(std::string_view list, bool including, const Device& device, Port& port) {
    const std::vector<Selector> selectors = read_selectors(list);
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

bool lists_device(std::string_view list, const Device& device) {
    return std::ranges::any_of(read_selectors(list),
                               [&](const Selector& word) { return word.names(device); });
}

std::vector<Error> check_included(std::string_view list, const std::vector<Device>& devices) {
    std::vector<Error> problems;
    bool any_usable = false;
    for (const Selector& selector : read_selectors(list)) {
        // A device's name asks for whichever of its ports work.
        bool usable = false;
        const Problem* problem = nullptr;
        for (const Device& device : devices) {
            if (device.problem && selector.names(device)) {
                problem = &*device.problem;
            }
            for (const Port& port : device.ports) {
                if (selector.touches(device, port)) {
                    usable = usable || !port.problem;
                    problem = port.problem ? &*port.problem : problem;
                }
            }
        }
        if (!usable && problem != nullptr) {
            problems.push_back(problem->error());
        }
        any_usable = any_usable || usable;
    }
    if (any_usable) {
        return problems;
    }
    if (!problems.empty()) {
        throw Error(problems.front());
    }
    throw Error(
        "",
        fmt::format("btl_ibring_if_include names '{}', which is no RDMA device, port, interface or "
                    "subnet of this host",
                    list),
        fmt::format("correct btl_ibring_if_include; this host's ports are: {}", known_names(devices)));
}

} // namespace ibring::verbs
