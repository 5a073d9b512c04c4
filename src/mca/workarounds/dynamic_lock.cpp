// Open MPI 4.1.1 to 4.1.4: the first access to a dynamic window on another host never returns.
//
// To look at a target's list of attached memory, osc/rdma takes the list's lock exclusively, and then waits
// to share the same lock. A lock is a word: compare-and-swap from 0 to the top bit takes it exclusively,
// adding 1 shares it unless that bit was set, and adding the negatives gives it back.
//
// The repair hides the top bit from a process that adds 1 while it holds the lock itself. The word is left as
// it is, so every other process still finds the lock taken. Only a dynamic window's state is watched, and
// that holds none of the program's data.
#include "mca/module.hpp"
#include "mca/workarounds/window_repair.hpp"

#include <cstring>
#include <map>
#include <set>

namespace ibring::mca {
namespace {

constexpr std::uint64_t exclusive = std::uint64_t{1} << 63U;

class DynamicLockRepair final : public WindowRepair {
public:
    explicit DynamicLockRepair(Module& module) : module_(module), inner_(module) {
        instance_ = this;
        module.btl_atomic_cswap = compare_and_swap;
        module.btl_atomic_fop = fetch_and_op;
        module.btl_atomic_op = operate;
    }

    int created(const NewWindow& window) override {
        const std::lock_guard lock(mutex_);
        for (const WindowMember& member : window.members) {
            if (window.flavor == MPI_WIN_FLAVOR_DYNAMIC && member.rank_on_host == 0) {
                states_.emplace(State{member.peer, member.state_offer}, window.window);
            }
        }
        return MPI_SUCCESS;
    }

    void freeing(MPI_Win window) override {
        const std::lock_guard lock(mutex_);
        std::erase_if(states_, [&](const auto& entry) { return entry.second == window; });
    }

private:
    using State = std::pair<PeerId, std::uint64_t>; ///< Its owner, and its name there.
    using Word = std::pair<Endpoint*, std::uint64_t>;

    /// An atomic whose result the repair sees before osc/rdma does.
    struct Watched {
        std::uint64_t address;
        mca_btl_base_rdma_completion_fn_t function;
        void* context;
    };

    static Watched* watch(std::uint64_t address, mca_btl_base_rdma_completion_fn_t function, void* context) {
        return instance_->module_.guarded([&] { return new Watched{address, function, context}; });
    }

    static int compare_and_swap(Btl* btl, Endpoint* endpoint, void* local, std::uint64_t remote,
                                OpalHandle* local_handle, OpalHandle* remote_handle, std::uint64_t compare,
                                std::uint64_t value, int flags, int order,
                                mca_btl_base_rdma_completion_fn_t function, void* context,
                                void* data) noexcept {
        if (compare == 0 && value == exclusive && instance_->is_state(endpoint, remote_handle)) {
            context = watch(remote, function, context);
            function = tried_exclusively;
        }
        return instance_->inner_.btl_atomic_cswap(btl, endpoint, local, remote, local_handle, remote_handle,
                                                  compare, value, flags, order, function, context, data);
    }

    static void tried_exclusively(Btl* btl, Endpoint* endpoint, void* local, OpalHandle* local_handle,
                                  void* context, void* data, int status) noexcept {
        const std::unique_ptr<Watched> watched(static_cast<Watched*>(context));
        if (*static_cast<const std::uint64_t*>(local) == 0) {
            instance_->module_.guarded([&] {
                const std::lock_guard lock(instance_->mutex_);
                instance_->held_.emplace(endpoint, watched->address);
            });
        }
        watched->function(btl, endpoint, local, local_handle, watched->context, data, status);
    }

    static int fetch_and_op(Btl* btl, Endpoint* endpoint, void* local, std::uint64_t remote,
                            OpalHandle* local_handle, OpalHandle* remote_handle,
                            mca_btl_base_atomic_op_t operation, std::uint64_t operand, int flags, int order,
                            mca_btl_base_rdma_completion_fn_t function, void* context, void* data) noexcept {
        if (operation == MCA_BTL_ATOMIC_ADD && operand == 1 && instance_->holds({endpoint, remote})) {
            context = watch(remote, function, context);
            function = tried_to_share;
        }
        return instance_->inner_.btl_atomic_fop(btl, endpoint, local, remote, local_handle, remote_handle,
                                                operation, operand, flags, order, function, context, data);
    }

    static void tried_to_share(Btl* btl, Endpoint* endpoint, void* local, OpalHandle* local_handle,
                               void* context, void* data, int status) noexcept {
        const std::unique_ptr<Watched> watched(static_cast<Watched*>(context));
        *static_cast<std::uint64_t*>(local) &= ~exclusive;
        watched->function(btl, endpoint, local, local_handle, watched->context, data, status);
    }

    /// The lock is forgotten before it is free, so never after another thread has taken it.
    static int operate(Btl* btl, Endpoint* endpoint, std::uint64_t remote, OpalHandle* remote_handle,
                       mca_btl_base_atomic_op_t operation, std::uint64_t operand, int flags, int order,
                       mca_btl_base_rdma_completion_fn_t function, void* context, void* data) noexcept {
        if (operand == exclusive) {
            const std::lock_guard lock(instance_->mutex_);
            instance_->held_.erase({endpoint, remote});
        }
        return instance_->inner_.btl_atomic_op(btl, endpoint, remote, remote_handle, operation, operand,
                                               flags, order, function, context, data);
    }

    bool is_state(Endpoint* endpoint, const OpalHandle* handle) {
        if (endpoint == nullptr || handle == nullptr) {
            return false;
        }
        std::uint64_t offer = 0;
        std::memcpy(&offer, reinterpret_cast<const std::byte*>(handle) + offsetof(Handle, offer),
                    sizeof offer);
        const std::lock_guard lock(mutex_);
        return states_.contains({peer_of(endpoint).id, offer});
    }

    bool holds(const Word& word) {
        const std::lock_guard lock(mutex_);
        return held_.contains(word);
    }

    static inline DynamicLockRepair* instance_ = nullptr;

    Module& module_;
    const Btl inner_; ///< The table as it was.
    std::mutex mutex_;
    std::map<State, MPI_Win> states_;
    std::set<Word> held_; ///< Exclusively, by this process.
};

} // namespace

std::unique_ptr<WindowRepair> repair_dynamic_lock(Release release, Module& module) {
    const bool needed = release >= Release{4, 1, 1} && release <= Release{4, 1, 4};
    return needed ? std::make_unique<DynamicLockRepair>(module) : nullptr;
}

} // namespace ibring::mca
