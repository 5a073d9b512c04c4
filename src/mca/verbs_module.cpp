#include "fabric/verbs/fabric.hpp"
#include "mca/fabric_module.hpp"
#include "mca/selection.hpp"

#include <fmt/ranges.h>

namespace ibring::mca {

std::unique_ptr<Module> make_verbs_module(const Job& job, std::unique_ptr<verbs::VerbsFabric> fabric,
                                          const verbs::Discovery& discovery) {
    const std::string setup = fmt::format("fabric=verbs device={} connector={}",
                                          fmt::join(discovery.rail_names(), ","), discovery.connector_name());
    return std::make_unique<FabricModule<verbs::VerbsFabric>>(job, std::move(fabric), setup);
}

} // namespace ibring::mca
