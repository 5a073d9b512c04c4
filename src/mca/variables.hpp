// Settings as MCA parameters, and counters as MPI_T performance variables.
#pragma once

#include "mca/job.hpp"
#include "mca/opal.hpp"

namespace ibring::mca {

void register_parameters(const mca_base_component_t& component);

/// Fills `job.settings` and `job.given`, and warns of names that are not parameters. Throws Error.
void read_parameters(Job& job);

/// `fabric_in_use` holds a FabricChoice. Both must live until Open MPI unloads the plugin.
void register_counters(const mca_base_component_t& component, Counters& counters,
                       std::uint64_t& fabric_in_use);

} // namespace ibring::mca
