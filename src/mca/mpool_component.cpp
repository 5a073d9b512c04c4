// mca_mpool_ibring.so: passes MPI_Alloc_mem with mpool_hints=ibring on to the BTL. It keeps no pointer to
// the BTL, which Open MPI unloads first.
#include "btl_interface.hpp"
#include "common/text.hpp"
#include "mca/host_version.hpp"
#include "mca/mpool.hpp"
#include "mca/opal.hpp"
#include "mca/reporter.hpp"

#include <algorithm>
#include <atomic>

extern "C" {
#include <opal/mca/btl/base/base.h>
}

namespace ibring::mca {
namespace {

constexpr int highest_priority = 100;

/// Null unless the BTL is running.
mca_mpool_base_module_t* pool_of_btl() {
    opal_list_t* modules = &mca_btl_base_modules_initialized;
    if (opal_list_get_size(modules) == 0) { // Also before Open MPI has constructed the list.
        return nullptr;
    }
    mca_btl_base_selected_module_t* entry = nullptr;
    OPAL_LIST_FOREACH(entry, modules, mca_btl_base_selected_module_t) {
        if (std::string_view(entry->btl_component->btl_version.mca_component_name) == "ibring") {
            return entry->btl_module->btl_mpool;
        }
    }
    return nullptr;
}

void* allocate(mca_mpool_base_module_t* /*self*/, std::size_t size, std::size_t alignment,
               std::uint32_t flags) noexcept {
    mca_mpool_base_module_t* pool = pool_of_btl();
    void* memory = pool->mpool_alloc(pool, size, alignment, flags);
    if (memory == nullptr) {
        series::refuse_allocation();
    }
    return memory;
}

void release(mca_mpool_base_module_t* /*self*/, void* base) noexcept {
    if (mca_mpool_base_module_t* pool = pool_of_btl()) {
        pool->mpool_free(pool, base);
    }
}

mca_mpool_base_module_t forwarder = {
    .mpool_alloc = allocate, .mpool_free = release, .flags = MCA_MPOOL_FLAGS_MPI_ALLOC_MEM};

int query(const char* hints, int* priority, mca_mpool_base_module_t** module) noexcept {
    if (hints == nullptr || std::ranges::count(split(hints, ','), "ibring") == 0) {
        return OPAL_ERR_NOT_AVAILABLE;
    }
    if (pool_of_btl() == nullptr) {
        static std::atomic_flag warned;
        if (const Reporter reporter = Reporter::of_this_process();
            reporter.rank == 0 && !warned.test_and_set()) {
            reporter.warning(
                {"", "mpool_hints asks for ibring, which this job does not use, so the memory is not pinned",
                 "start the job with ibring-run, or drop the hint"});
        }
        return OPAL_ERR_NOT_AVAILABLE;
    }
    *priority = highest_priority;
    *module = &forwarder;
    return OPAL_SUCCESS;
}

int register_component() noexcept {
    return built_for_this_open_mpi() ? OPAL_SUCCESS : OPAL_ERR_NOT_AVAILABLE; // The BTL has the message.
}

int close_component() noexcept {
    series::stop_refusing();
    return OPAL_SUCCESS;
}

} // namespace
} // namespace ibring::mca

extern "C" {
[[gnu::visibility("default")]] mca_mpool_base_component_t mca_mpool_ibring_component = {
    .mpool_version = {IBRING_MPOOL_INTERFACE, .mca_component_name = "ibring",
                      MCA_BASE_MAKE_VERSION(component, IBRING_MAJOR, IBRING_MINOR, IBRING_PATCH),
                      .mca_close_component = ibring::mca::close_component,
                      .mca_register_component_params = ibring::mca::register_component},
    .mpool_query = ibring::mca::query,
};
}
