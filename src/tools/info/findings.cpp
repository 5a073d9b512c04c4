#include "tools/info/findings.hpp"

#include "common/os.hpp"
#include "config/parameters.hpp"
#include "memory/pin_limit.hpp"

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

} // namespace

bool is_known(const UserParameter& parameter) {
    return std::ranges::find(parameters(), parameter.name, &Parameter::name) != parameters().end();
}

Findings examine_host(OpenMpi open_mpi) {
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
    const Tuning& in_force = discovery.rails.empty()
                                 ? findings.ucx_tuning
                                 : findings.tunings[discovery.device(discovery.rails.front()).name];
    noting_errors(findings, [&] { validate(in_force.settings); });

    findings.locked_memory_limit = locked_memory_limit();
    findings.watch = page_watch_status(settings);
    return findings;
}

} // namespace ibring::info
