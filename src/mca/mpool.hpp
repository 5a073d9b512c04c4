// The part of the mpool component that differs between Open MPI 4.1 and 5.0. When a pool has no memory,
// both hand out ordinary memory instead, and say nothing.
#pragma once

namespace ibring::mca::series {

/// Makes the MPI_Alloc_mem that this thread is in fail, as far as this series allows.
void refuse_allocation();

/// Undoes whatever that did to Open MPI.
void stop_refusing();

} // namespace ibring::mca::series
