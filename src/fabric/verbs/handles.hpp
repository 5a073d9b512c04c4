// Owners for verbs objects, and the wording of a failed call.
#pragma once

#include "common/owned.hpp"
#include "fabric/verbs/shortage.hpp"

#include <infiniband/verbs.h>

#include <string>

namespace ibring::verbs {

/// ibv_dealloc_td is static, so it would give every file another type.
inline int free_thread_domain(ibv_td* domain) {
    return ibv_dealloc_td(domain);
}

// Destruction fails only on a device that is gone, and then the kernel has freed the object.
using Context = Owned<ibv_context, ibv_close_device>;
using Domain = Owned<ibv_pd, ibv_dealloc_pd>;
using ThreadDomain = Owned<ibv_td, free_thread_domain>;
using Region = Owned<ibv_mr, ibv_dereg_mr>;
using CompletionChannel = Owned<ibv_comp_channel, ibv_destroy_comp_channel>;
using CompletionQueue = Owned<ibv_cq, ibv_destroy_cq>;
using SharedQueue = Owned<ibv_srq, ibv_destroy_srq>;
using QueuePair = Owned<ibv_qp, ibv_destroy_qp>;
/// Whoever destroys the object that an event names waits until the event is acknowledged.
using HeldEvent = Owned<ibv_async_event, ibv_ack_async_event>;
using AddressHandle = Owned<ibv_ah, ibv_destroy_ah>;

/// Something could not be made. Where the locked-memory limit may be why, this gives it.
Error resource_error(const std::string& device, const std::string& what, int error);
/// Finds out why a queue pair, whose queues take `bytes`, was refused with `error`.
Shortage queue_pair_refusal(ibv_pd* domain, const std::string& device, int error, std::size_t bytes,
                            std::uint32_t device_limit);
/// Something failed that may work later; it has no remedy.
Error passing_error(const std::string& device, const std::string& what, int error);

/// Takes the result of a call that sets errno when it returns null.
template <typename Owner>
Owner created(typename Owner::pointer object, const std::string& device, const char* what) {
    if (object == nullptr) {
        const int error = errno;
        throw resource_error(device, what, error);
    }
    return Owner(object);
}

/// For the states that need no other attribute: RESET and ERR. False if the device refuses.
bool set_state(ibv_qp* queue_pair, ibv_qp_state state);

void make_nonblocking(int fd);

} // namespace ibring::verbs
