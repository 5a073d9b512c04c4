// All that ibring-info has to say, before it is put into words or JSON.
#pragma once

#include "config/device_table.hpp"
#include "fabric/verbs/discovery/discovery.hpp"
#include "memory/watch/page_watch.hpp"
#include "tools/info/open_mpi.hpp"

#include <map>
#include <optional>

namespace ibring::info {

/// What the device table means for one device.
struct Tuning {
    std::vector<DeviceTable::Section> sections;
    std::vector<DeviceTable::Default> applied;
    Settings settings; ///< As a job on this device would have them.
};

/// What a site expects of a healthy host. Zero expects nothing.
struct Requirements {
    std::size_t rails = 0;
    double gbits = 0; ///< Of every rail, as is the MTU.
    std::uint32_t mtu = 0;
    bool cache = false;
};

struct Findings {
    std::string host;
    OpenMpi open_mpi;
    verbs::Discovery discovery;
    std::map<std::string, Tuning> tunings; ///< By device name.
    Tuning ucx_tuning;
    std::optional<std::size_t> locked_memory_limit;
    WatchStatus watch;
    std::vector<Error> errors;          ///< In the parameters or a device file. Any of them stops a job.
    std::vector<Error> warnings;        ///< A job would print these, and go on.
    std::optional<Error> start_failure; ///< Of a trial start on the rails.
    std::vector<Error> unmet;           ///< Requirements.

    /// All that stands between this host and a job on its adapters.
    [[nodiscard]] std::vector<Error> obstacles() const;
    [[nodiscard]] bool usable() const { return obstacles().empty(); }
};

/// Open MPI ignores the others, so they stop no job.
bool is_known(const UserParameter& parameter);

/// Follows the plugin's start-up, but goes on after an error.
Findings examine_host(OpenMpi open_mpi, const Requirements& requirements = {});

/// With `all_parameters`, each device lists every parameter's value.
std::string as_text(const Findings& findings, bool all_parameters);
std::string as_json(const Findings& findings);

} // namespace ibring::info
