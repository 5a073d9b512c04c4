// A UCP context and its one worker, configured as the fabric needs them.
#pragma once

#include "common/owned.hpp"
#include "fabric/ucx/complaints.hpp"

#include <ucp/api/ucp.h>

#include <string>
#include <string_view>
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

    /// The transports that UCX found and UCX_TLS allows, such as "posix", "cma" and "rc_mlx5".
    [[nodiscard]] const std::vector<std::string>& transports() const { return transports_; }
    [[nodiscard]] bool offers(std::string_view transport) const;
    /// The RDMA devices among them. Each pins every registered page.
    [[nodiscard]] std::size_t adapters() const { return adapters_; }

    /// Takes in what has already arrived.
    void drain() const;

    /// Hands each active message with this id, whole, to `handler`.
    void listen(unsigned id, ucp_am_recv_callback_t handler, void* argument);

private:
    void open_context(bool posix_lanes, const Complaints& complaints);
    void list_resources();

    LogHandler log_handler_;
    Owned<ucp_context, ucp_cleanup> context_;
    Owned<ucp_worker, ucp_worker_destroy> worker_;
    std::vector<std::string> transports_;
    std::size_t adapters_ = 0;
};

} // namespace ibring::ucx
