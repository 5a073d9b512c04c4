#include "mca/watched_memory.hpp"

#include "mca/host_sharing.hpp"
#include "mca/opal_prelude.hpp"

extern "C" {
#include <opal/mca/memory/base/base.h>
#include <opal/memoryhooks/memory.h>
}

namespace ibring::mca {
namespace {

/// Runs inside munmap and its like, on any thread.
void on_release(void* base, std::size_t length, void* watch, bool /*from_allocator*/) noexcept {
    static_cast<PageWatch*>(watch)->report(base, length);
}

void install_hook(PageWatch& watch) {
    constexpr int needed = OPAL_MEMORY_FREE_SUPPORT | OPAL_MEMORY_MUNMAP_SUPPORT;
    if (mca_base_framework_open(&opal_memory_base_framework, MCA_BASE_OPEN_DEFAULT) == OPAL_SUCCESS) {
        if ((opal_mem_hooks_support_level() & needed) == needed &&
            opal_mem_hooks_register_release(on_release, &watch) == OPAL_SUCCESS) {
            return;
        }
        mca_base_framework_close(&opal_memory_base_framework);
    }
    throw Error("", "btl_ibring_cache is hooks, but Open MPI has no memory hooks in this process",
                "set btl_ibring_cache to auto, or stop excluding Open MPI's memory component 'patcher'");
}

void explain(const Job& job, const WatchStatus& status) {
    if (job.log.shows(Verbosity::connections)) {
        job.log.write("registration cache: " + std::string(to_string(status.mode)) + ", since " +
                      status.reason);
    }
    if (!status.remedy.empty() && job.first_in_job() && !job.alone) {
        job.reporter.note(
            {"",
             status.reason +
                 ", so the registration cache is off, and large messages from reused buffers are slower",
             status.remedy + "; or set btl_ibring_cache=off, to do without this note"});
    }
}

} // namespace

WatchedMemory::WatchedMemory(Registrar& registrar, bool pins_pages, const Job& job)
    : WatchedMemory(registrar, PinLimits::of(job.settings, job.ranks_on_host, pins_pages), job,
                    choose_page_watch(job.settings)) {}

WatchedMemory::WatchedMemory(Registrar& registrar, PinLimits limits, const Job& job, WatchChoice choice)
    : PinnedMemory(registrar, job.settings, job.counters, job.log, limits.own(), std::move(choice.watch),
                   &std::chrono::steady_clock::now, join_host(job, limits)),
      mode_(choice.status.mode) {
    explain(job, choice.status);
    if (mode_ == WatchMode::hooks) {
        install_hook(*watch());
    }
}

WatchedMemory::~WatchedMemory() {
    if (mode_ == WatchMode::hooks) {
        opal_mem_hooks_unregister_release(on_release);
        mca_base_framework_close(&opal_memory_base_framework);
    }
}

} // namespace ibring::mca
