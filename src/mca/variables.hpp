// Settings as MCA parameters, and counters as MPI_T performance variables.
#pragma once

#include "mca/job.hpp"
#include "mca/opal.hpp"

extern "C" {
#include <opal/mca/base/mca_base_pvar.h>
}

namespace ibring::mca {

void register_parameters(const mca_base_component_t& component);

/// Fills `job.settings` and `job.given`, and warns of names that are not parameters. Throws Error.
void read_parameters(Job& job);

/// `fabric_in_use` holds a FabricChoice. Both must live until Open MPI unloads the plugin. `read` is given a
/// variable whose `ctx` points to one of them.
void register_counters(const mca_base_component_t& component, Counters& counters,
                       std::uint64_t& fabric_in_use, mca_base_get_value_fn_t read);

} // namespace ibring::mca
