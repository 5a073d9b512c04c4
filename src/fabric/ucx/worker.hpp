// A UCP context and its one worker, configured as the fabric needs them.
#pragma once

#include "common/owned.hpp"
#include "fabric/ucx/log_capture.hpp"
#include "fabric/ucx/transport_list.hpp"

#include <ucp/api/ucp.h>

#include <vector>

namespace ibring::ucx {

class Worker {
public:
    /// Throws Error.
    Worker();

    [[nodiscard]] ucp_context_h context() const { return context_.get(); }
    [[nodiscard]] ucp_worker_h get() const { return worker_.get(); }
    [[nodiscard]] std::vector<std::byte> address() const;
    [[nodiscard]] int event_descriptor() const;

    [[nodiscard]] const SharedTransports& shared_transports() const { return shared_; }

    /// Takes in what has arrived, and runs what UCX has put off. False if more keeps coming.
    bool drain() const;

    /// Hands each active message with this id, whole, to `handler`.
    void listen(unsigned id, ucp_am_recv_callback_t handler, void* argument);

private:
    SharedTransports shared_;
    LogHandler log_handler_;
    Owned<ucp_context, ucp_cleanup> context_;
    Owned<ucp_worker, ucp_worker_destroy> worker_;
};

} // namespace ibring::ucx
