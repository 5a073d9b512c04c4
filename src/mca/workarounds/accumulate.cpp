// Open MPI 4.1.1 to 4.1.4: short accumulate operations return wrong results, or leak memory.
//
// osc/rdma first tries a run of up to osc_rdma_network_max_amo elements as one atomic each. If that works,
// MPI_Get_accumulate unpacks its results from beyond them, unless the call is short and all of its datatypes
// are predefined. If it does not work, as for every floating-point type, a buffer is never freed.
//
// The repair turns that attempt off, so every run is read, combined and written under the target's lock.
// MPI_Compare_and_swap must then take that lock too.
#include "mca/workarounds/host_variable.hpp"
#include "mca/workarounds/ompi_objects.h"
#include "mca/workarounds/window_repair.hpp"

namespace ibring::mca {
namespace {

class AccumulateRepair final : public WindowRepair {
    int created(const NewWindow& window) override {
        ibring_window_lock_swaps(window.window);
        return MPI_SUCCESS;
    }
};

} // namespace

std::unique_ptr<WindowRepair> repair_accumulate(Release release) {
    const HostVariable<unsigned long> longest_run("osc_rdma_network_max_amo"); // New in 4.1.1.
    if (release > Release{4, 1, 4} || longest_run.value == nullptr) {
        return nullptr;
    }
    *longest_run.value = 0;
    return std::make_unique<AccumulateRepair>();
}

} // namespace ibring::mca
