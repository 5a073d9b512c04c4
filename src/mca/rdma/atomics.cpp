// The BTL's atomics: 64-bit addition and compare-and-swap.
#include "mca/module.hpp"
#include "mca/rdma/completion.hpp"
#include "mca/rdma/entries.hpp"

#include <cstring>

namespace ibring::mca {
namespace {

void atomic_done(Operation& operation, Status status) {
    auto& request = static_cast<AtomicRequest&>(operation);
    const RdmaCallback callback = request.callback;
    if (status == Status::ok && callback.local != nullptr) {
        std::memcpy(callback.local, &request.result, sizeof request.result);
    }
    callback.module->atomics.give_back(request);
    complete(callback, "an atomic operation on", status, false);
}

/// osc/rdma tries operations that were never advertised, and takes a lock when told that they are missing.
/// 4.1 also tries compare-and-swap on memory that it maps itself, for which it has no handle.
int start_atomic(const RdmaCallback& callback, AtomicOperands operands, std::uint64_t remote,
                 OpalHandle* remote_handle, int flags) noexcept {
    if ((flags & (MCA_BTL_ATOMIC_FLAG_32BIT | MCA_BTL_ATOMIC_FLAG_FLOAT)) != 0 ||
        remote % sizeof(std::uint64_t) != 0 || callback.endpoint == nullptr) {
        return OPAL_ERR_NOT_SUPPORTED;
    }
    Module& module = *callback.module;
    return module.guarded([&] {
        const auto lock = module.lock();
        // Within one host, the osc/rdma of Open MPI 4.1 gives a rank no handle for its own window. Its
        // compare-and-swap must still go where the other ranks' go, because those may take no lock.
        if (remote_handle == nullptr && peer_of(callback.endpoint).id == module.job.self) {
            remote_handle = handle_of(module.handles.window_at(remote));
        }
        if (remote_handle == nullptr) {
            return OPAL_ERR_NOT_SUPPORTED;
        }
        AtomicRequest& request = module.atomics.take();
        request = {{{atomic_done}, operands, remote, remote_handle}, callback};
        module.engine().start(peer_of(callback.endpoint), request);
        return OPAL_SUCCESS;
    });
}

int fetch_and_op(Btl* btl, Endpoint* endpoint, void* local, std::uint64_t remote, OpalHandle* local_handle,
                 OpalHandle* remote_handle, mca_btl_base_atomic_op_t operation, std::uint64_t operand,
                 int flags, int /*order*/, mca_btl_base_rdma_completion_fn_t function, void* context,
                 void* data) noexcept {
    if (operation != MCA_BTL_ATOMIC_ADD) {
        return OPAL_ERR_NOT_SUPPORTED;
    }
    return start_atomic({&Module::of(btl), endpoint, local, local_handle, function, context, data},
                        {AtomicKind::fetch_add, operand}, remote, remote_handle, flags);
}

/// osc/rdma unlocks from inside a put's callback. Without this entry it would first wait there for room
/// for a result, in a buffer that only its own callers can empty.
int operate(Btl* btl, Endpoint* endpoint, std::uint64_t remote, OpalHandle* remote_handle,
            mca_btl_base_atomic_op_t operation, std::uint64_t operand, int flags, int order,
            mca_btl_base_rdma_completion_fn_t function, void* context, void* data) noexcept {
    return fetch_and_op(btl, endpoint, nullptr, remote, nullptr, remote_handle, operation, operand, flags,
                        order, function, context, data);
}

int compare_and_swap(Btl* btl, Endpoint* endpoint, void* local, std::uint64_t remote,
                     OpalHandle* local_handle, OpalHandle* remote_handle, std::uint64_t compare,
                     std::uint64_t value, int flags, int /*order*/,
                     mca_btl_base_rdma_completion_fn_t function, void* context, void* data) noexcept {
    return start_atomic({&Module::of(btl), endpoint, local, local_handle, function, context, data},
                        {AtomicKind::compare_swap, value, compare}, remote, remote_handle, flags);
}

} // namespace

void install_atomics(Btl& btl) {
    btl.btl_atomic_op = operate;
    btl.btl_atomic_fop = fetch_and_op;
    btl.btl_atomic_cswap = compare_and_swap;
    btl.btl_atomic_flags = MCA_BTL_ATOMIC_SUPPORTS_ADD | MCA_BTL_ATOMIC_SUPPORTS_CSWAP;
}

} // namespace ibring::mca
