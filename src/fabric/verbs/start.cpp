// Start-up on a host where some port looks usable, and is not.
#include "fabric/verbs/fabric.hpp"

#include <algorithm>

namespace ibring::verbs {
namespace {

/// Marks the rails that the error names, by port or by device. False if it names none.
bool mark_failed(Discovery& discovery, const Error& error) {
    bool found = false;
    for (const PortIndex rail : discovery.rails) {
        Device& device = discovery.devices[rail.device];
        Port& port = device.ports[rail.port];
        if (error.device() == port.name || error.device() == device.name) {
            port.problem =
                Problem{Problem::Kind::device_failed, error.device(), error.cause(), error.remedy()};
            found = true;
        }
    }
    return found;
}

/// False, and no change, if no rail would be left.
bool select_again(Discovery& discovery) try {
    Discovery rest = select_rails(discovery.devices, discovery.settings(), discovery.place);
    if (rest.rails.empty()) {
        return false;
    }
    rest.warnings = std::move(discovery.warnings);
    discovery = std::move(rest);
    return true;
} catch (const Error&) {
    return false;
}

} // namespace

std::unique_ptr<VerbsFabric> start_fabric(Discovery& discovery, const Log& log, PeerId self) {
    std::vector<Error> failures;
    do {
        try {
            auto fabric = std::make_unique<VerbsFabric>(discovery, log, self);
            std::ranges::move(failures, std::back_inserter(discovery.warnings));
            return fabric;
        } catch (const Error& error) {
            failures.push_back(error);
        }
    } while (mark_failed(discovery, failures.back()) && select_again(discovery));
    throw Error(failures.front());
}

} // namespace ibring::verbs
