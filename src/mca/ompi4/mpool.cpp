// Open MPI 4.1 falls back on malloc, which nothing can prevent. But it is the error handler that ends a job.
#include "mca/mpool.hpp"

#include "mca/reporter.hpp"

#define OMPI_SKIP_MPICXX
#include <mpi.h>

namespace ibring::mca::series {

void refuse_allocation() {
    PMPI_Comm_call_errhandler(MPI_COMM_WORLD, MPI_ERR_NO_MEM);
    Reporter::of_this_process().warning({"",
                                         "the error handler returned, so Open MPI 4.1 completes this "
                                         "MPI_Alloc_mem with memory that is not pinned",
                                         "watch the error handler rather than the return value, or use Open "
                                         "MPI 5, which returns MPI_ERR_NO_MEM"});
}

void stop_refusing() {}

} // namespace ibring::mca::series
