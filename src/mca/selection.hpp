// Chooses the fabric and starts the module on it.
#pragma once

#include "fabric/verbs/discovery/discovery.hpp"
#include "mca/module.hpp"

#include <memory>

namespace ibring::mca {

struct Selection {
    FabricChoice fabric = FabricChoice::automatic;
    std::unique_ptr<Module> module;
};

/// Completes `job.settings` from the device table. Empty when there is no adapter and nobody asked for
/// ibring. Throws Error.
std::optional<Selection> select_fabric(Job& job);

} // namespace ibring::mca
