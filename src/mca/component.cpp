// The plugin's entry points, in the order in which Open MPI calls them.
#include "btl_interface.hpp"
#include "common/os.hpp"
#include "common/text.hpp"
#include "mca/direct/direct_sends.hpp"
#include "mca/gpu/staging.hpp"
#include "mca/host_version.hpp"
#include "mca/modex.hpp"
#include "mca/refusal.hpp"
#include "mca/selection.hpp"
#include "mca/series.hpp"
#include "mca/variables.hpp"
#include "mca/workarounds/ompi_objects.h"
#include "mca/workarounds/workarounds.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

extern "C" {
#include <opal/mca/btl/base/base.h>
#include <opal/runtime/opal_progress.h>
}

extern "C" [[gnu::visibility("default")]] mca_btl_base_component_t mca_btl_ibring_component;

namespace ibring::mca {
namespace {

/// What exists from btl_init to btl_finalize, once for each MPI_Init or cycle of sessions.
struct Instance {
    Job job;
    std::optional<Selection> selection;
    std::optional<Refusal> refusal;
    std::shared_ptr<void> gpu_staging;
    std::shared_ptr<void> window_repairs;
    std::shared_ptr<void> pmix_socket;
};

// None of these has a destructor: a program that exits without finalizing must not wait for its peers.
Instance* instance = nullptr;
std::mutex instance_mutex; ///< For MPI_T, which a tool may call from a thread of its own.
Counters counters;
std::uint64_t fabric_in_use = 0;

Instance* replace_instance(Instance* next) {
    const std::lock_guard lock(instance_mutex);
    return std::exchange(instance, next);
}

/// The progress thread counts too, at any time.
int read_counter(const mca_base_pvar_t* variable, void* value, void* /*object*/) noexcept {
    const std::lock_guard lock(instance_mutex);
    const auto still = instance != nullptr && instance->selection
                           ? instance->selection->module->gate.hold_still()
                           : std::unique_lock<std::mutex>();
    std::memcpy(value, variable->ctx, sizeof(std::uint64_t));
    return OPAL_SUCCESS;
}

/// Asks Open MPI nothing, not even who we are.
void decline_other_build(const std::string& mismatch) {
    const char* rank = std::getenv("PMIX_RANK");
    if (rank != nullptr && std::string_view(rank) != "0") {
        return;
    }
    Reporter{host_name(), 0}.warning(
        {"", mismatch,
         "build ibring against this Open MPI, or remove the plugin from mca_base_component_path"});
}

// ompi_info and MPI_T_init_thread come here and no further, so this touches no device.
int register_component() noexcept try {
    if (const auto mismatch = host_mismatch()) {
        decline_other_build(*mismatch);
        return OPAL_ERR_NOT_AVAILABLE;
    }
    if (!ibring_ompi_objects_fit()) {
        decline_other_build(
            "this Open MPI's windows, groups or requests have other sizes than those that the "
            "plugin was built for");
        return OPAL_ERR_NOT_AVAILABLE;
    }
    register_parameters(mca_btl_ibring_component.btl_version);
    register_counters(mca_btl_ibring_component.btl_version, counters, fabric_in_use, read_counter);
    return OPAL_SUCCESS;
} catch (const std::exception&) {
    return OPAL_ERR_OUT_OF_RESOURCE;
}

bool asked_for_by_name() {
    const char* list = opal_btl_base_framework.framework_selection;
    return list != nullptr && !trim(list).starts_with('^') &&
           std::ranges::count(split(list, ','), "ibring") > 0;
}

Job describe_job(bool threaded) {
    return {.self = peer_id(opal_proc_local_get()->proc_name),
            .ranks_on_host = static_cast<std::size_t>(opal_process_info.num_local_peers) + 1,
            .first_on_host = opal_process_info.my_local_rank == 0,
            .alone = series::job_size() == 1,
            .threaded = threaded || opal_using_threads(),
            .named = asked_for_by_name(),
            .reporter = Reporter::of_this_process(),
            .counters = counters};
}

/// Each of these wraps entries of the module's table, so Open MPI's call meets the last one first.
void wrap_module(Instance& self, Module& module) {
#if OPAL_MAJOR_VERSION >= 5
    self.gpu_staging = stage_gpu_memory(module);
#endif
#if OPAL_MAJOR_VERSION >= 6
    hush_cancelled_sends(module);
#endif
    guard_short_receives(module);
    allow_direct_sends(module);
    self.window_repairs = repair_windows(module);
}

Module& start_module(Instance& self) {
    Module& module = *self.selection->module;
    wrap_module(self, module);
#if OPAL_MAJOR_VERSION == 5
    self.pmix_socket = keep_pmix_socket_open();
#endif
    const std::vector<std::byte> card = [&] {
        const auto lock = module.lock();
        return module.engine().card();
    }();
    publish({Announcement::Kind::card,
             self.job.reporter.host,
             {reinterpret_cast<const char*>(card.data()), card.size()},
             self.job.port_trouble});
    mca_btl_ibring_component.btl_progress = module.progress_function;
    fabric_in_use = static_cast<std::uint64_t>(self.selection->fabric);
    if (self.job.log.shows(Verbosity::connections)) {
        self.job.log.write(fmt::format("version {} started: {}", IBRING_VERSION, module.setup));
    }
    return module;
}

/// Null when the job goes on without ibring.
Btl* start(Instance& self) {
    Job& job = self.job;
    bool speaks = job.first_in_job(); // Parameters are the job's; devices are the host's.
    try {
        read_parameters(job);
        speaks = job.first_on_host;
        job.log = job.reporter.log(job.settings.verbose);
        self.selection = select_fabric(job);
    } catch (const std::exception& exception) {
        const Error error = as_error(exception);
        if (job.named) {
            return &self.refusal.emplace(job, error);
        }
        if (speaks) {
            job.reporter.warning(
                {error.device(), error.cause() + "; the job goes on without ibring", error.remedy()});
        }
    }
    if (self.selection) {
        return &start_module(self);
    }
    publish({Announcement::Kind::absent, job.reporter.host, {}, job.port_trouble});
    return nullptr;
}

int finalize(Btl* /*btl*/) noexcept {
    const std::unique_ptr<Instance> self(replace_instance(nullptr));
    if (!self->selection) {
        return OPAL_SUCCESS;
    }
    opal_progress_unregister(std::exchange(mca_btl_ibring_component.btl_progress, nullptr));
    end_direct_sends();
    fabric_in_use = 0;
    Module& module = *self->selection->module;
    module.guarded([&] { module.leave(); });
    const std::string setup = std::move(module.setup);
    self->window_repairs.reset();
    self->gpu_staging.reset();
    self->selection.reset();
    if (self->job.settings.stats) {
        self->job.reporter.stats(setup, counters);
    }
    return OPAL_SUCCESS;
}

Btl** initialize(int* count, bool /*progress_threads*/, bool threaded) noexcept try {
    *count = 0;
    counters = {};
    skip_finalize_fence_under_ulfm();
    auto self = std::make_unique<Instance>(Instance{describe_job(threaded)});
    Btl* btl = start(*self);
    if (btl == nullptr) {
        return nullptr;
    }
    btl->btl_component = &mca_btl_ibring_component;
    btl->btl_finalize = finalize;

    auto** modules = static_cast<Btl**>(std::malloc(sizeof(Btl*))); // Open MPI frees it.
    if (modules == nullptr) {
        throw std::bad_alloc();
    }
    modules[0] = btl;
    *count = 1;
    replace_instance(self.release());
    return modules;
} catch (const std::exception& exception) {
    Reporter::of_this_process().error(as_error(exception));
    end_job();
}

} // namespace
} // namespace ibring::mca

mca_btl_base_component_t mca_btl_ibring_component = {
    .btl_version = {IBRING_BTL_INTERFACE, .mca_component_name = "ibring",
                    MCA_BASE_MAKE_VERSION(component, IBRING_MAJOR, IBRING_MINOR, IBRING_PATCH),
                    .mca_register_component_params = ibring::mca::register_component},
    .btl_init = ibring::mca::initialize,
};
