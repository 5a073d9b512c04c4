// Stands between Open MPI and its osc/rdma component, and shows each new window to the repairs.
//
// The hook is set from the BTL, and not by a component of its own, so that no value of the osc parameter and
// no way of starting a job can have ibring's windows without it.
#include "mca/module.hpp"
#include "mca/workarounds/ompi_objects.h"
#include "mca/workarounds/window_repair.hpp"
#include "mca/workarounds/workarounds.hpp"

#include <algorithm>

extern "C" {
#include <ompi/mca/osc/osc.h>

extern mca_base_framework_t ompi_osc_base_framework;
}

namespace ibring::mca {
namespace {

using Repairs = std::vector<std::unique_ptr<WindowRepair>>;

/// One count on the framework of osc components. Open MPI 4.1 opens that only after it has started the BTLs.
using OpenFramework = std::unique_ptr<mca_base_framework_t, decltype(&mca_base_framework_close)>;

/// Null if the job has excluded it, and once Open MPI has finalized it. The framework is open.
ompi_osc_base_component_t* find_osc_rdma() {
    mca_base_component_list_item_t* item = nullptr;
    OPAL_LIST_FOREACH(item, &ompi_osc_base_framework.framework_components, mca_base_component_list_item_t) {
        if (std::string_view(item->cli_component->mca_component_name) == "rdma") {
            return reinterpret_cast<ompi_osc_base_component_t*>(
                const_cast<mca_base_component_t*>(item->cli_component));
        }
    }
    return nullptr;
}

std::vector<const opal_proc_t*> processes_of(MPI_Comm comm) {
    MPI_Group group = MPI_GROUP_NULL;
    int size = 0;
    PMPI_Comm_group(comm, &group);
    PMPI_Group_size(group, &size);
    std::vector<const opal_proc_t*> processes(static_cast<std::size_t>(size));
    for (int rank = 0; rank < size; ++rank) {
        processes[rank] = ibring_group_member(group, rank);
    }
    PMPI_Group_free(&group);
    return processes;
}

bool on_this_host(const opal_proc_t* process) {
    return OPAL_PROC_ON_LOCAL_NODE(process->proc_flags);
}

class WindowHook {
public:
    WindowHook(Module& module, OpenFramework framework, ompi_osc_base_component_t& component, Repairs repairs)
        : module_(module), framework_(std::move(framework)), component_(component), original_(component),
          repairs_(std::move(repairs)), register_memory_(module.btl_register_mem) {
        instance_ = this;
        module.btl_register_mem = register_memory;
        component.osc_select = select;
        component.osc_finalize = finalize;
    }
    WindowHook(const WindowHook&) = delete;
    WindowHook& operator=(const WindowHook&) = delete;

    ~WindowHook() {
        if (find_osc_rdma() != nullptr) {
            unhook();
        }
        module_.btl_register_mem = register_memory_;
    }

private:
    /// A component that is linked into libmpi outlives this plugin, and serves the next session.
    void unhook() {
        component_.osc_select = original_.osc_select;
        component_.osc_finalize = original_.osc_finalize;
    }

    static int finalize() noexcept {
        instance_->unhook();
        return instance_->original_.osc_finalize();
    }

    /// The first memory that a leader offers to all peers, while it creates a window, is the state.
    static OpalHandle* register_memory(Btl* btl, Endpoint* endpoint, void* base, std::size_t length,
                                       std::uint32_t flags) noexcept {
        OpalHandle* handle = instance_->register_memory_(btl, endpoint, base, length, flags);
        if (endpoint == MCA_BTL_ENDPOINT_ANY && first_offer_ != nullptr && *first_offer_ == nullptr) {
            *first_offer_ = Module::of(btl).handles.region_of(handle);
        }
        return handle;
    }

    /// The displacement unit's type differs between releases.
    template <typename Unit>
    static int select(MPI_Win window, void** base, std::size_t size, Unit unit, MPI_Comm comm,
                      opal_info_t* info, int flavor, int* model) noexcept {
        WindowHook& self = *instance_;
        const Region* state = nullptr;
        first_offer_ = &state;
        const int status = self.original_.osc_select(window, base, size, unit, comm, info, flavor, model);
        first_offer_ = nullptr;
        if (status != MPI_SUCCESS) {
            return status;
        }
        auto& functions = *static_cast<ompi_osc_base_module_t*>(ibring_window_functions(window));
        self.free_window_ = functions.osc_free;
        functions.osc_free = free_window;
        return self.module_.guarded([&] { return self.repair({window, comm, flavor}, state); });
    }

    static int free_window(MPI_Win window) noexcept {
        for (const auto& repair : instance_->repairs_) {
            repair->freeing(window);
        }
        return instance_->free_window_.load()(window);
    }

    int repair(NewWindow window, const Region* state) {
        int status = find_members(window, state);
        for (auto repair = repairs_.begin(); repair != repairs_.end() && status == MPI_SUCCESS; ++repair) {
            status = (*repair)->created(window);
        }
        return status;
    }

    bool runs_ibring(const opal_proc_t* process) {
        const PeerId id = peer_id(process->proc_name);
        const bool known = [&] {
            const auto lock = module_.lock();
            return module_.engine().find_peer(id) != nullptr;
        }();
        return known || module_.card_of(id).has_value();
    }

    int find_members(NewWindow& window, const Region* state) {
        const std::vector<const opal_proc_t*> processes = processes_of(window.comm);
        // A rank without ibring has no hook, and would not join the gathering.
        if (std::ranges::all_of(processes, on_this_host) ||
            !std::ranges::all_of(processes, [&](const opal_proc_t* each) { return runs_ibring(each); })) {
            return MPI_SUCCESS;
        }
        int rank = 0;
        PMPI_Comm_rank(window.comm, &rank);
        const auto first = processes.begin();
        WindowMember self{.peer = module_.job.self,
                          .leader = static_cast<int>(std::ranges::find_if(processes, on_this_host) - first),
                          .rank_on_host = static_cast<int>(std::count_if(first, first + rank, on_this_host))};
        if (self.leader == rank && state != nullptr) {
            self.state_offer = state->handle.offer;
            window.state = {reinterpret_cast<std::byte*>(state->handle.base), state->handle.length};
        }
        std::vector<WindowMember> members(processes.size());
        const int status =
            PMPI_Allgather(&self, sizeof self, MPI_BYTE, members.data(), sizeof self, MPI_BYTE, window.comm);
        // A leader that has offered nothing shows that osc/rdma chose another BTL.
        if (std::ranges::all_of(members, [](const WindowMember& member) {
                return member.rank_on_host != 0 || member.state_offer != 0;
            })) {
            window.members = std::move(members);
        }
        return status;
    }

    static inline WindowHook* instance_ = nullptr; ///< Open MPI passes these functions no context.
    static inline thread_local const Region** first_offer_ = nullptr;

    Module& module_;
    const OpenFramework framework_;
    ompi_osc_base_component_t& component_;
    const ompi_osc_base_component_t original_;
    const Repairs repairs_;
    const mca_btl_base_module_register_mem_fn_t register_memory_;
    std::atomic<ompi_osc_base_module_free_fn_t> free_window_ = nullptr; ///< The same for every window.
};

} // namespace

std::shared_ptr<void> repair_windows(Module& module) {
    if (mca_base_framework_open(&ompi_osc_base_framework, MCA_BASE_OPEN_DEFAULT) != OPAL_SUCCESS) {
        return nullptr; // Open MPI is about to fail in the same way.
    }
    OpenFramework framework(&ompi_osc_base_framework, mca_base_framework_close);
    ompi_osc_base_component_t* component = find_osc_rdma();
    if (component == nullptr) {
        return nullptr;
    }
    const mca_base_component_t& version = component->osc_version;
    const Release release{version.mca_component_major_version, version.mca_component_minor_version,
                          version.mca_component_release_version};
    Repairs repairs;
    repairs.push_back(repair_rank_table(release));
    repairs.push_back(repair_dynamic_lock(release, module));
    repairs.push_back(repair_accumulate(release));
    repairs.push_back(repair_own_swap(release));
    std::erase(repairs, nullptr);
    return std::make_shared<WindowHook>(module, std::move(framework), *component, std::move(repairs));
}

} // namespace ibring::mca
