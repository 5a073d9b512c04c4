// Joins this rank to the others of its job on this host.
#pragma once

#include "mca/job.hpp"
#include "memory/host/host_memory.hpp"

namespace ibring::mca {

/// Null if there are no others, or if sharing is off or impossible. Then the rank keeps to private memory.
std::unique_ptr<HostMemory> join_host(const Job& job, PinLimits limits);

} // namespace ibring::mca
