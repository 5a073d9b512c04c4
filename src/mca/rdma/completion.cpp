#include "mca/rdma/completion.hpp"

#include "mca/module.hpp"

#include <fmt/format.h>

namespace ibring::mca {
namespace {

[[gnu::cold, gnu::noinline]] Error failure(Module& module, const Peer& peer, std::string_view operation,
                                           Status status) {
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

} // namespace

void tell(const RdmaCallback& callback, int status) {
    if (callback.function != nullptr) {
        callback.function(callback.module, callback.endpoint, callback.local, callback.local_handle,
                          callback.context, callback.data, status);
    }
}

// Open MPI copes only with the death of a message's other end. After any other failure, ob1 would try
// again in silence, and osc/rdma would use bytes that never came.
void complete(const RdmaCallback& callback, std::string_view operation, Status status, bool of_message) {
    Module& module = *callback.module;
    const Peer& peer = peer_of(callback.endpoint);
    if (status != Status::ok && !(of_message && module.failures.is_dead(peer))) [[unlikely]] {
        const Error error = failure(module, peer, operation, status);
        module.outside([&] { module.fail(error); });
    }
    module.outside([&] { tell(callback, status == Status::ok ? OPAL_SUCCESS : OPAL_ERR_UNREACH); });
}

} // namespace ibring::mca
