// Open MPI 4.1.1 to 4.1.4: short accumulate operations return wrong results, or leak memory.
//
// osc/rdma first tries a run of up to osc_rdma_network_max_amo elements as one atomic each. If that works,
// MPI_Get_accumulate unpacks its results from beyond them, unless the call is short and all of its datatypes
// are predefined. If it does not work, as for every floating-point type, a buffer is never freed.
//
// The repair turns that attempt off, so every run is read, combined and written under the target's lock.
// MPI_Compare_and_swap must then take that lock too. MPI_Fetch_and_op meets neither defect, so the attempt is
// on while it runs, unless another thread could be making a call that does.
#include "mca/workarounds/host_variable.hpp"
#include "mca/workarounds/ompi_objects.h"
#include "mca/workarounds/window_repair.hpp"

#include <utility>

extern "C" {
#include <ompi/mca/osc/osc.h>
}

namespace ibring::mca {
namespace {

class AccumulateRepair final : public WindowRepair {
    int created(const NewWindow& window) override {
        ibring_window_lock_swaps(window.window);
        // Only on ibring: Open MPI's shared memory would add complex numbers as integers.
        if (!window.members.empty() && !opal_using_threads() &&
            ibring_window_longest_atomic_run(window.window) != nullptr) {
            auto& functions = *static_cast<ompi_osc_base_module_t*>(ibring_window_functions(window.window));
            fetch_and_op_ = std::exchange(functions.osc_fetch_and_op, fetch_and_op);
        }
        return MPI_SUCCESS;
    }

    static int fetch_and_op(const void* operand, void* result, MPI_Datatype type, int target,
                            std::ptrdiff_t displacement, MPI_Op operation, MPI_Win window) noexcept {
        unsigned long& longest_run = *ibring_window_longest_atomic_run(window);
        longest_run = operation == MPI_SUM ? 1 : 0; // No other is one of the adapter's.
        const int status = fetch_and_op_(operand, result, type, target, displacement, operation, window);
        longest_run = 0;
        return status;
    }

    static inline ompi_osc_base_module_fetch_and_op_fn_t fetch_and_op_ = nullptr; ///< osc/rdma's own.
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
