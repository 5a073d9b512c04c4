// The plugin's counters, read through MPI_T. The first reading is slow, since MPI_T loads every component.
#pragma once

#include "ibring/counters.hpp"

namespace mpitest {

/// Every btl_ibring_NAME variable of this rank. MPI_T starts the counts from zero at the first call.
ibring::Counters counters();

/// How far each count has risen since `before`. Levels and peaks are as they stand.
ibring::Counters since(const ibring::Counters& before);

/// Must precede MPI_Finalize, which unloads the plugin.
void close_counters();

} // namespace mpitest
