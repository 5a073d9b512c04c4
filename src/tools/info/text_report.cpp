#include "config/parameters.hpp"
#include "memory/pin_limit.hpp"
#include "tools/info/findings.hpp"
#include "tools/units.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace ibring::info {
namespace {

/// Below this, large messages lose the cache and then the pipeline.
constexpr std::size_t comfortable_memory_limit = 64 * mib;

class Page {
public:
    void heading(std::string_view title) { text_ += fmt::format("{}{}\n", text_.empty() ? "" : "\n", title); }

    template <typename... Args>
    void row(std::string_view label, fmt::format_string<Args...> format, Args&&... args) {
        text_ += fmt::format("  {:<16}{}\n", label, fmt::format(format, std::forward<Args>(args)...));
    }

    void trouble(std::string_view label, std::string_view cause, std::string_view remedy) {
        row(label, "{}", cause);
        if (!remedy.empty()) {
            row("remedy", "{}", remedy);
        }
    }

    [[nodiscard]] const std::string& text() const { return text_; }

private:
    std::string text_;
};

void add_open_mpi(Page& page, const OpenMpi& open_mpi) {
    const Listing& listing = open_mpi.listing;
    switch (open_mpi.plugin) {
    case PluginState::not_checked:
        break;
    case PluginState::no_open_mpi:
        page.row("Open MPI", "NOT FOUND");
        break;
    case PluginState::not_found:
        page.row("Open MPI", "{} does NOT find the plugin, even through ibring-run", listing.version);
        page.row("cause", "{}", listing.complaint.empty() ? "it gave no reason" : listing.complaint);
        break;
    case PluginState::found_by_launcher:
        page.row("Open MPI", "{} finds the plugin through ibring-run, but not with plain mpirun",
                 listing.version);
        break;
    case PluginState::found:
        page.row("Open MPI", "{} finds the plugin", listing.version);
        break;
    }
    for (const UserParameter& parameter : listing.parameters) {
        page.row("parameter", "btl_ibring_{} = {}, from {}", parameter.name, parameter.value,
                 parameter.source);
        if (!is_known(parameter)) {
            page.row("", "is IGNORED: there is none of that name; the nearest is btl_ibring_{}",
                     nearest_parameter(parameter.name));
        }
    }
}

void add_memory(Page& page, const Findings& findings) {
    const auto& limit = findings.locked_memory_limit;
    if (limit && *limit < comfortable_memory_limit) {
        page.trouble("locked memory", tools::size_text(*limit) + ", which will slow large messages",
                     raise_pin_limit);
    } else {
        page.row("locked memory", "{}", limit ? tools::size_text(*limit) : "unlimited");
    }
    page.trouble("cache mode", fmt::format("{}: {}", to_string(findings.watch.mode), findings.watch.reason),
                 findings.watch.remedy);
}

void add_tuning(Page& page, const Tuning& tuning, bool all_parameters) {
    if (tuning.sections.empty()) {
        page.row("device table", "no section matches, so the general defaults apply");
    }
    for (const DeviceTable::Section& section : tuning.sections) {
        page.row("device table", "[{}]{}, {}", section.title, section.tested ? "" : " (untested)",
                 section.where);
    }
    if (all_parameters) {
        for (const Parameter& parameter : parameters()) {
            page.row("", "{} = {}", parameter.name, parameter.syntax.format(tuning.settings));
        }
        return;
    }
    for (const DeviceTable::Default& entry : tuning.applied) {
        page.row("", "{} = {}", entry.name, entry.value);
    }
}

void add_capabilities(Page& page, const verbs::DeviceCapabilities& has) {
    const auto answer = [](bool yes) { return yes ? "yes" : "no"; };
    page.row("capabilities", "UD {}, shared receive queue {}, atomics {}, on-demand paging {}",
             answer(has.ud), answer(has.srq), answer(has.atomics), answer(has.on_demand_paging));
    page.row("limits", "{} queue pairs, {} regions, {} reads in flight, {} bytes inline or more",
             has.max_queue_pairs, has.max_regions, has.max_read_depth, has.max_inline);
}

void add_port(Page& page, const verbs::Port& port) {
    page.heading(fmt::format("Port {}", port.name));
    page.row("link", "{}, {}, {:g} Gb/s, MTU {}", to_string(port.link_layer), port.state, port.megabits / 1e3,
             port.mtu);
    if (port.link_layer == verbs::LinkLayer::infiniband && port.pkey_index < port.pkeys.size()) {
        page.row("LID", "{}, partition {:#06x}", port.lid, port.pkeys[port.pkey_index]);
    }
    for (const verbs::Interface& interface : port.interfaces) {
        std::string addresses;
        for (const verbs::Subnet& address : interface.addresses) {
            addresses += " " + to_string(address);
        }
        page.row("interface", "{}{}", interface.name, addresses);
    }
    if (!port.preferred_gids.empty()) {
        const verbs::GidEntry& gid = port.preferred_gids.front();
        page.row("GID", "index {}, {}, {}: {}", gid.index, to_string(gid.type),
                 verbs::to_string(gid.subnet.address), port.gid_reason);
    }
    if (port.problem) {
        page.trouble("NOT USABLE", port.problem->cause, port.problem->remedy);
    } else {
        page.row("status", "usable{}",
                 port.unused_because.empty() ? "" : ", but not used: " + port.unused_because);
    }
}

void add_device(Page& page, const verbs::Device& device, const Tuning& tuning, bool all_parameters) {
    page.heading(fmt::format("Device {}", device.name));
    page.row("driver", "{}", device.driver.empty() ? "unknown" : device.driver);
    if (device.problem) {
        page.trouble("NOT USABLE", device.problem->cause, device.problem->remedy);
        return;
    }
    page.row("identity", "vendor {:#06x}, part {}, firmware {}", device.vendor, device.part,
             device.firmware.empty() ? "unknown" : device.firmware);
    page.row("NUMA node", "{}",
             device.numa_node < 0 ? "none in particular" : std::to_string(device.numa_node));
    add_capabilities(page, device.capabilities);
    add_tuning(page, tuning, all_parameters);
    for (const verbs::Port& port : device.ports) {
        add_port(page, port);
    }
}

void add_verdict(Page& page, const Findings& findings) {
    const verbs::Discovery& discovery = findings.discovery;
    if (!findings.warnings.empty()) {
        page.heading("A job would warn");
    }
    for (const Error& warning : findings.warnings) {
        page.trouble("cause", warning.device_and_cause(), warning.remedy());
    }
    if (findings.usable()) {
        page.heading(fmt::format("Ready: ibring can use {}, connecting by {}.",
                                 fmt::join(discovery.rail_names(), " and "),
                                 discovery.connector == ConnectorChoice::ud ? "UD handshake" : "rdma_cm"));
        return;
    }
    page.heading(!findings.errors.empty()  ? "NOT READY: the settings would stop a job."
                 : discovery.rails.empty() ? "NOT READY: no port is usable."
                 : findings.obstacles().size() > findings.unmet.size()
                     ? "NOT READY: a job would not start."
                     : "NOT READY: a requirement is not met.");
    for (const Error& error : findings.obstacles()) {
        page.trouble("cause", error.device_and_cause(), error.remedy());
    }
}

} // namespace

std::string as_text(const Findings& findings, bool all_parameters) {
    Page page;
    page.heading(fmt::format("ibring {} on {}", IBRING_VERSION, findings.host));
    add_open_mpi(page, findings.open_mpi);
    add_memory(page, findings);
    for (const verbs::Device& device : findings.discovery.devices) {
        add_device(page, device, findings.tunings.at(device.name), all_parameters);
    }
    if (all_parameters) {
        page.heading("UCX fabric");
        add_tuning(page, findings.ucx_tuning, all_parameters);
    }
    add_verdict(page, findings);
    return page.text();
}

} // namespace ibring::info
