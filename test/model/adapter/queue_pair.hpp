// A queue pair: its attributes and its states. The requester sends, and the responder receives.
#pragma once

#include "adapter/completion_queue.hpp"
#include "adapter/context.hpp"
#include "adapter/requester.hpp"
#include "adapter/responder.hpp"

namespace model {

struct AddressHandle : ibv_ah {
    std::optional<PortId> destination;
    bool global;
};

class QueuePair : public ibv_qp {
public:
    /// Null leaves the reason in errno. `wanted` is rounded up to what was granted.
    static QueuePair* create(ibv_pd* domain, ibv_qp_init_attr& wanted);
    QueuePair(const QueuePair&) = delete;
    QueuePair& operator=(const QueuePair&) = delete;
    ~QueuePair();

    /// Returns 0 or an errno value.
    int modify(const ibv_qp_attr& to, int fields);
    /// Enters the error state. The oldest unfinished request gets `status`, and the rest are flushed.
    void fail(ibv_wc_status status = IBV_WC_WR_FLUSH_ERR);
    void raise(ibv_event_type event);
    /// Takes it off the subnet, and drops its events and completions.
    void withdraw();

    [[nodiscard]] const Port& port() const { return engine.net.ports[endpoint.port]; }
    [[nodiscard]] CompletionQueue& sends() const { return *static_cast<CompletionQueue*>(send_cq); }
    [[nodiscard]] CompletionQueue& receives() const { return *static_cast<CompletionQueue*>(recv_cq); }

    Engine& engine = Engine::instance();
    Endpoint& endpoint;
    const ibv_qp_init_attr shape;
    ibv_qp_attr attributes{};
    Attachment* attachment = nullptr;
    /// Where a reliable queue pair's address leads.
    std::optional<PortId> destination;
    Requester requester;
    Responder responder;
    bool active = false; ///< The engine's own mark.
    EventsTaken events_taken;

private:
    QueuePair(ibv_pd* domain, const ibv_qp_init_attr& granted, Endpoint& claimed);

    [[nodiscard]] bool allows(const ibv_qp_attr& to, int fields) const;
    void store(const ibv_qp_attr& to, int fields);
    void discard_completions();
};

/// Whether an event's element is a queue pair.
bool concerns_queue_pair(const ibv_async_event& event);

} // namespace model
