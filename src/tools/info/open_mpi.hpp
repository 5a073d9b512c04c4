// What Open MPI knows of the plugin. ompi_info is asked, so a plugin that cannot load harms only that
// process.
#pragma once

#include <istream>
#include <string>
#include <vector>

namespace ibring::info {

/// A parameter that someone has set, named without "btl_ibring_".
struct UserParameter {
    std::string name;
    std::string value;
    std::string source;

    bool operator==(const UserParameter&) const = default;
};

/// What one run of `ompi_info --parsable` said.
struct Listing {
    std::string version; ///< Open MPI's; empty when ompi_info did not run.
    bool has_plugin = false;
    std::vector<UserParameter> parameters;
    std::string complaint; ///< Its first message about the plugin.

    static Listing parse(std::istream& output);
};

enum class PluginState { not_checked, no_open_mpi, not_found, found_by_launcher, found };

struct OpenMpi {
    PluginState plugin = PluginState::not_checked;
    Listing listing;
};

enum class Asking {
    not_at_all,
    as_a_rank, ///< The environment is already a job's, so one run of ompi_info sees what a rank would.
    fully,
};

/// The parameters come from the environment alone when Open MPI is not asked, or does not find the plugin.
OpenMpi inspect_open_mpi(Asking asking);

} // namespace ibring::info
