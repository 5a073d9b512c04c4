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

struct Findings {
    std::string host;
    OpenMpi open_mpi;
    verbs::Discovery discovery;
    std::map<std::string, Tuning> tunings; ///< By device name.
    Tuning ucx_tuning;
    std::optional<std::size_t> locked_memory_limit;
    WatchStatus watch;
    std::vector<Error> errors; ///< In the parameters or a device file. Any of them stops a job.

    [[nodiscard]] bool usable() const { return errors.empty() && !discovery.rails.empty(); }
};

/// Open MPI ignores the others, so they stop no job.
bool is_known(const UserParameter& parameter);

/// Follows the plugin's start-up, but goes on after an error.
Findings examine_host(OpenMpi open_mpi);

/// With `all_parameters`, each device lists every parameter's value.
std::string as_text(const Findings& findings, bool all_parameters);
std::string as_json(const Findings& findings);

} // namespace ibring::info
