// btl_get and btl_put.
#include "mca/module.hpp"
#include "mca/rdma/completion.hpp"
#include "mca/rdma/entries.hpp"

namespace ibring::mca {
namespace {

/// ob1 and osc/rdma register the source of a put alike, but only ob1 passes callback data with it.
bool belongs_to_message(const RdmaCallback& callback) {
    Handles& handles = callback.module->handles;
    return callback.local_handle == handles.message_buffer() ||
           (callback.local_handle == handles.other_buffer() && callback.data != nullptr);
}

[[gnu::flatten]] void transfer_done(Operation& operation, Status status) {
    auto& request = static_cast<TransferRequest&>(operation);
    const RdmaCallback callback = request.callback;
    const bool get = request.direction == Transfer::Direction::get;
    callback.module->transfers.give_back(request);
    complete(callback, get ? "a read from" : "a write to", status, belongs_to_message(callback));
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
                    module.handles.region_of(local_handle)},
                   {&module, endpoint, local, local_handle, function, context, data}};
        module.engine().start(peer_of(endpoint), request);
        return OPAL_SUCCESS;
    });
}

} // namespace

void install_transfers(Btl& btl) {
    btl.btl_get = transfer<Transfer::Direction::get>;
    btl.btl_put = transfer<Transfer::Direction::put>;
}

} // namespace ibring::mca
