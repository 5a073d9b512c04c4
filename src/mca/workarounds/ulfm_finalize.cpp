// Open MPI 5.0 and later, under ULFM: MPI_Finalize can wait for ever for a rank that has died.
//
// If mpirun sees a rank's exit before it sees its socket close, PMIx goes on counting that rank in every
// fence. The fence in MPI_Finalize is needless here, because under ULFM the survivors first agree to
// finalize.
#include "mca/series.hpp"
#include "mca/workarounds/host_variable.hpp"
#include "mca/workarounds/workarounds.hpp"

namespace ibring::mca {

void skip_finalize_fence_under_ulfm() {
    if (!series::survives_failures()) {
        return;
    }
    const HostVariable<bool> skip("async_mpi_finalize");
    if (skip.value != nullptr && skip.source == MCA_BASE_VAR_SOURCE_DEFAULT) {
        *skip.value = true;
    }
}

} // namespace ibring::mca
