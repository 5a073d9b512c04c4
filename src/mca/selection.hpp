// Chooses the fabric and starts the module on it.
#pragma once

#include "fabric/verbs/discovery/discovery.hpp"
#include "mca/module.hpp"

#include <memory>

namespace ibring::verbs {
class VerbsFabric;
}

namespace ibring::mca {

struct Selection {
    FabricChoice fabric = FabricChoice::automatic;
    std::unique_ptr<Module> module;
};

/// Completes `job.settings` from the device table. Empty when there is no adapter and nobody asked for
/// ibring. Throws Error.
std::optional<Selection> select_fabric(Job& job);

std::unique_ptr<Module> make_verbs_module(const Job& job, std::unique_ptr<verbs::VerbsFabric> fabric,
                                          const verbs::Discovery& discovery);

} // namespace ibring::mca

/// The one symbol of ibring_ucx.so. The caller owns the result. Throws Error.
extern "C" [[gnu::visibility("default")]] ibring::mca::Module*
ibring_make_ucx_module(const ibring::mca::Job& job);
