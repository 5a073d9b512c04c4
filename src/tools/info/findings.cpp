#include "tools/info/findings.hpp"

#include "common/os.hpp"
#include "config/parameters.hpp"
#include "memory/pin_limit.hpp"
#include "tools/info/trial.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace ibring::info {
namespace {

template <typename Step>
void noting_errors(Findings& findings, const Step& step) {
    try {
        step();
    } catch (const Error& error) {
        if (std::ranges::find(findings.errors, error.cause(), &Error::cause) == findings.errors.end()) {
            findings.errors.push_back(error);
        }
    }
}

Tuning tune(const DeviceTable& table, const DeviceIdentity& device, const Settings& settings,
            const ParameterNames& given) {
    Tuning tuning{.settings = settings};
    for (const DeviceTable::Section* section : table.matching(device)) {
        tuning.sections.push_back(*section);
    }
    tuning.applied = table.apply(tuning.settings, device, given);
    return tuning;
}

std::vector<Error> unmet_of(const Requirements& requirements, const Findings& findings) {
    const verbs::Discovery& discovery = findings.discovery;
    std::vector<Error> unmet;
    if (discovery.rails.size() < requirements.rails) {
        unmet.emplace_back("",
                           fmt::format("a job would have {} of the {} rails that are required",
                                       discovery.rails.size(), requirements.rails),
                           "see above why the other ports are not used");
    }
    for (const verbs::PortIndex rail : discovery.rails) {
        const verbs::Port& port = discovery.port(rail);
        const std::size_t limit = discovery.device(rail).profile.mtu;
        const std::size_t mtu = limit != 0 ? std::min<std::size_t>(port.mtu, limit) : port.mtu;
        if (port.megabits / 1e3 < requirements.gbits) {
            unmet.emplace_back(port.name,
                               fmt::format("the link runs at {:g} Gb/s, and {:g} are required",
                                           port.megabits / 1e3, requirements.gbits),
                               "check the cable, and the speed of the switch's port");
        }
        if (mtu < requirements.mtu) {
            unmet.emplace_back(port.name,
                               fmt::format("the MTU is {}, and {} is required", mtu, requirements.mtu),
                               "raise the MTU of the Ethernet interface or in the subnet manager, and "
                               "btl_ibring_mtu if it is set");
        }
    }
    const WatchStatus& watch = findings.watch;
    if (requirements.cache && watch.mode == WatchMode::none) {
        unmet.emplace_back("", "the registration cache is required, and is off, since " + watch.reason,
                           watch.remedy.empty() ? "leave btl_ibring_cache at auto" : watch.remedy);
    }
    return unmet;
}

} // namespace

std::vector<Error> Findings::obstacles() const {
    std::vector<Error> all = errors;
    if (discovery.problem) {
        all.push_back(discovery.problem->error());
    }
    if (start_failure) {
        all.push_back(*start_failure);
    }
    if (open_mpi.plugin == PluginState::no_open_mpi) {
        all.emplace_back("", "ompi_info does not run", "put Open MPI's bin directory on the PATH");
    } else if (open_mpi.plugin == PluginState::not_found) {
        all.emplace_back("", "Open MPI does not find the plugin",
                         "build ibring against this Open MPI, and install it whole");
    }
    all.insert(all.end(), unmet.begin(), unmet.end());
    return all;
}

bool is_known(const UserParameter& parameter) {
    return std::ranges::find(parameters(), parameter.name, &Parameter::name) != parameters().end();
}

Findings examine_host(OpenMpi open_mpi, const Requirements& requirements) {
    Findings findings{.host = host_name(), .open_mpi = std::move(open_mpi)};
    Settings settings;
    ParameterNames given;
    for (const UserParameter& parameter : findings.open_mpi.listing.parameters) {
        if (is_known(parameter)) {
            noting_errors(findings, [&] { set_parameter(settings, parameter.name, parameter.value); });
            given.insert(parameter.name);
        }
    }

    verbs::Discovery& discovery = findings.discovery;
    discovery.devices = verbs::survey(settings);
    noting_errors(findings, [&] { discovery = verbs::select_rails(discovery.devices, settings); });

    DeviceTable table;
    noting_errors(findings, [&] { table = DeviceTable::load(settings); });
    for (const verbs::Device& device : discovery.devices) {
        findings.tunings[device.name] =
            tune(table, {device.vendor, device.part, device.driver}, settings, given);
    }
    findings.ucx_tuning = tune(table, DeviceIdentity::ucx(), settings, given);
    noting_errors(findings, [&] {
        discovery.rails.empty() ? validate(findings.ucx_tuning.settings)
                                : verbs::assign_profiles(discovery, table, given);
    });
    if (findings.errors.empty() && !discovery.rails.empty()) {
        findings.start_failure = try_start(discovery);
    }
    findings.warnings = table.warnings();
    findings.warnings.insert(findings.warnings.end(), discovery.warnings.begin(), discovery.warnings.end());

    findings.locked_memory_limit = locked_memory_limit();
    findings.watch = page_watch_status(settings);
    findings.unmet = unmet_of(requirements, findings);
    return findings;
}

} // namespace ibring::info
