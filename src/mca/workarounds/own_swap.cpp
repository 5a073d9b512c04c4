// Open MPI 4.1.5 and later: two ranks can both win one MPI_Compare_and_swap.
//
// A rank that is alone on its host swaps in its own window with the CPU, under a lock. The other ranks swap
// there with the adapter, and take no lock. In a window that has such a rank, the repair makes all take it.
#include "mca/workarounds/ompi_objects.h"
#include "mca/workarounds/window_repair.hpp"

#include <algorithm>

namespace ibring::mca {
namespace {

class OwnSwapRepair final : public WindowRepair {
    int created(const NewWindow& window) override {
        const auto hosts = std::ranges::count(window.members, 0, &WindowMember::rank_on_host);
        const auto shared_hosts = std::ranges::count(window.members, 1, &WindowMember::rank_on_host);
        if (shared_hosts < hosts) {
            ibring_window_lock_swaps(window.window);
        }
        return MPI_SUCCESS;
    }
};

} // namespace

std::unique_ptr<WindowRepair> repair_own_swap(Release release) {
    return release >= Release{4, 1, 5} ? std::make_unique<OwnSwapRepair>() : nullptr;
}

} // namespace ibring::mca
