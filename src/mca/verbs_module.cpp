#include "fabric/verbs/fabric.hpp"
#include "mca/fabric_module.hpp"
#include "mca/selection.hpp"

namespace ibring::mca {

std::unique_ptr<Module> make_verbs_module(const Job& job, const verbs::Discovery& discovery) {
    std::string ports;
    for (const verbs::PortIndex rail : discovery.rails) {
        ports += (ports.empty() ? "" : ",") + discovery.port(rail).name;
    }
    const std::string setup = fmt::format("fabric=verbs device={} connector={}", ports,
                                          discovery.connector == ConnectorChoice::ud ? "ud" : "rdmacm");
    return std::make_unique<FabricModule<verbs::VerbsFabric>>(
        job, std::make_unique<verbs::VerbsFabric>(discovery, job.settings, job.log, job.self), setup);
}

} // namespace ibring::mca
