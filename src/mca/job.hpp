// This process's place in the job, and what it was asked to do.
#pragma once

#include "config/parameters.hpp"
#include "ibring/counters.hpp"
#include "ibring/fabric.hpp"
#include "mca/reporter.hpp"

namespace ibring::mca {

/// Outlives the module, which refers to it.
struct Job {
    PeerId self = 0;
    std::size_t ranks_on_host = 1;
    bool first_on_host = true;
    bool alone = false;    ///< The job has no other rank, so notes on how it would reach them are noise.
    bool threaded = false; ///< MPI_THREAD_MULTIPLE
    bool named = false;    ///< The btl parameter lists ibring, so another BTL is no substitute.
    Reporter reporter;
    Log log;
    Settings settings;
    ParameterNames given; ///< The settings that the user chose.
    Counters& counters;
    std::string port_trouble; ///< Why it has no rail, or which port is down. May be empty.

    [[nodiscard]] bool first_in_job() const { return reporter.rank == 0; }
};

} // namespace ibring::mca
