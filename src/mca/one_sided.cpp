#include "mca/one_sided.hpp"

#include "mca/module.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

namespace ibring::mca {
namespace {

// The transport pins the local side of a transfer itself, but Open MPI wants a handle for it.
Region message_sink;  ///< Stands for the buffer of an ob1 receive.
Region origin_buffer; ///< Stands for any other local buffer.

OpalHandle* handle_of(Region* region) {
    return reinterpret_cast<OpalHandle*>(region);
}

/// Null for the stand-ins.
Region* region_of(OpalHandle* handle) {
    auto* region = reinterpret_cast<Region*>(handle);
    return region == &message_sink || region == &origin_buffer ? nullptr : region;
}

/// The endpoint and the flags tell who is asking, and why.
OpalHandle* register_memory(Btl* btl, Endpoint* endpoint, void* base, std::size_t length,
                            std::uint32_t flags) noexcept {
    Module& module = Module::of(btl);
    const auto offer = [&](RegionUse use, const Peer* to) {
        return module.guarded([&] {
            const auto lock = module.lock();
            Region* region = module.offer(base, length, use, to);
            if (use == RegionUse::window) {
                module.windows.push_back(region);
            }
            return handle_of(region);
        });
    };
    if (endpoint == MCA_BTL_ENDPOINT_ANY) {
        return offer(RegionUse::window, nullptr);
    }
    switch (flags & MCA_BTL_REG_FLAG_ACCESS_ANY) {
    case MCA_BTL_REG_FLAG_REMOTE_READ: {
        // Without a handle, ob1 copies the message or puts it, as btl_min_rdma_pipeline_size says.
        const Settings& settings = module.job.settings;
        const bool read = settings.rendezvous == RendezvousMode::read && length > settings.burst_limit;
        return read ? offer(RegionUse::source, &peer_of(endpoint)) : nullptr;
    }
    case MCA_BTL_REG_FLAG_REMOTE_WRITE:
        return offer(RegionUse::put_target, &peer_of(endpoint));
    case MCA_BTL_REG_FLAG_LOCAL_WRITE | MCA_BTL_REG_FLAG_REMOTE_WRITE:
        return handle_of(&message_sink);
    default:
        return handle_of(&origin_buffer);
    }
}

int deregister_memory(Btl* btl, OpalHandle* handle) noexcept {
    if (Region* region = region_of(handle)) {
        Module& module = Module::of(btl);
        module.guarded([&] {
            const auto lock = module.lock();
            std::erase(module.windows, region);
            module.withdraw(region);
        });
    }
    return OPAL_SUCCESS;
}

Error failure(Module& module, const Peer& peer, std::string_view operation, Status status) {
    const std::string subject = fmt::format("{} {}", operation, module.describe(peer.id));
    switch (status) {
    case Status::refused:
        return {"", subject + " was refused, because that rank does not offer the memory",
                "check that the window or the send buffer still exists, and that the access lies inside it"};
    case Status::unknown:
        return {"", subject + " lost its link, and may or may not have taken effect",
                "repair the link and run the job again; to repeat the operation could apply it twice"};
    default:
        return {"", subject + " failed, because that rank has died or finalized",
                "look for that rank's own messages, and complete every operation before MPI_Finalize"};
    }
}

/// Open MPI copes only with the death of a message's other end. After any other failure, ob1 would try
/// again in silence, and osc/rdma would use bytes that never came.
void complete(const RdmaCallback& callback, std::string_view operation, Status status, bool of_message) {
    Module& module = *callback.module;
    const Peer& peer = peer_of(callback.endpoint);
    if (status != Status::ok && !(of_message && module.failures.is_dead(peer))) [[unlikely]] {
        const Error error = failure(module, peer, operation, status);
        module.outside([&] { module.fail(error); });
    }
    if (callback.function != nullptr) {
        module.outside([&] {
            callback.function(&module, callback.endpoint, callback.local, callback.local_handle,
                              callback.context, callback.data,
                              status == Status::ok ? OPAL_SUCCESS : OPAL_ERR_UNREACH);
        });
    }
}

void transfer_done(Operation& operation, Status status) {
    auto& request = static_cast<TransferRequest&>(operation);
    const RdmaCallback callback = request.callback;
    const bool get = request.direction == Transfer::Direction::get;
    const bool of_message = get ? callback.local_handle == handle_of(&message_sink)
                                : callback.module->job.settings.rendezvous == RendezvousMode::write;
    callback.module->transfers.give_back(request);
    complete(callback, get ? "a read from" : "a write to", status, of_message);
}

template <Transfer::Direction direction>
int transfer(Btl* btl, Endpoint* endpoint, void* local, std::uint64_t remote, OpalHandle* local_handle,
             OpalHandle* remote_handle, std::size_t length, int /*flags*/, int /*order*/,
             mca_btl_base_rdma_completion_fn_t function, void* context, void* data) noexcept {
    Module& module = Module::of(btl);
    return module.guarded([&] {
        const auto lock = module.lock();
        TransferRequest& request = module.transfers.take();
        request = {{{transfer_done},
                    direction,
                    static_cast<std::byte*>(local),
                    remote,
                    length,
                    remote_handle,
                    region_of(local_handle)},
                   {&module, endpoint, local, local_handle, function, context, data}};
        module.start(peer_of(endpoint), request);
        return OPAL_SUCCESS;
    });
}

void atomic_done(Operation& operation, Status status) {
    auto& request = static_cast<AtomicRequest&>(operation);
    const RdmaCallback callback = request.callback;
    if (status == Status::ok && callback.local != nullptr) {
        std::memcpy(callback.local, &request.result, sizeof request.result);
    }
    callback.module->atomics.give_back(request);
    complete(callback, "an atomic operation on", status, false);
}

/// Within one host, the osc/rdma of Open MPI 4.1 gives a rank no handle for its own window. Its
/// compare-and-swap must still go where the other ranks' go, because those take no lock.
OpalHandle* own_window_at(const Module& module, std::uint64_t address) {
    const auto found = std::ranges::find_if(module.windows, [&](const Region* window) {
        return address - window->handle.base < window->handle.length;
    });
    return found == module.windows.end() ? nullptr : handle_of(*found);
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
        if (remote_handle == nullptr && peer_of(callback.endpoint).id == module.job.self) {
            remote_handle = own_window_at(module, remote);
        }
        if (remote_handle == nullptr) {
            return OPAL_ERR_NOT_SUPPORTED;
        }
        AtomicRequest& request = module.atomics.take();
        request = {{{atomic_done}, operands, remote, remote_handle}, callback};
        module.start(peer_of(callback.endpoint), request);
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

void install_one_sided(Btl& btl) {
    btl.btl_register_mem = register_memory;
    btl.btl_deregister_mem = deregister_memory;
    btl.btl_get = transfer<Transfer::Direction::get>;
    btl.btl_put = transfer<Transfer::Direction::put>;
    btl.btl_atomic_op = operate;
    btl.btl_atomic_fop = fetch_and_op;
    btl.btl_atomic_cswap = compare_and_swap;
    btl.btl_atomic_flags = MCA_BTL_ATOMIC_SUPPORTS_ADD | MCA_BTL_ATOMIC_SUPPORTS_CSWAP;
}

} // namespace ibring::mca
