// Open MPI 5.0 falls back on its default pool, so that pool is made to refuse this thread's next request.
#include "mca/mpool.hpp"

#include "mca/opal.hpp"

#include <atomic>
#include <utility>

extern "C" {
#include <opal/mca/mpool/base/base.h>
}

namespace ibring::mca::series {
namespace {

thread_local bool refusing = false;
std::atomic<mca_mpool_base_module_alloc_fn_t> original = nullptr;

void* allocate_unless_refusing(mca_mpool_base_module_t* pool, std::size_t size, std::size_t alignment,
                               std::uint32_t flags) {
    return std::exchange(refusing, false) ? nullptr : original.load()(pool, size, alignment, flags);
}

} // namespace

void refuse_allocation() {
    std::atomic_ref allocate(mca_mpool_base_default_module->mpool_alloc);
    if (const auto current = allocate.load(); current != allocate_unless_refusing) {
        original = current;
        allocate = allocate_unless_refusing;
    }
    refusing = true;
}

void stop_refusing() {
    if (const auto allocate = original.exchange(nullptr)) {
        mca_mpool_base_default_module->mpool_alloc = allocate;
    }
}

} // namespace ibring::mca::series
