// What the two connectors share: making queue pairs, and handing them over. Runs on the service thread.
#pragma once

#include "fabric/verbs/connect/handover.hpp"
#include "fabric/verbs/connect/handshake.hpp"
#include "fabric/verbs/connect/liveness.hpp"
#include "fabric/verbs/queues/hardware.hpp"

#include <unordered_map>

namespace ibring::verbs {

class Connector : protected HandshakeDriver {
public:
    struct Services {
        Hardware& hardware;
        Handover& handover;
        Liveness& liveness;
        const Log& log;
        PeerId self;
    };

    explicit Connector(const Services& services);

    void obey(const Order& order);
    /// The link has broken, whether or not its handshake is finished.
    void lose(LinkId link, const std::string& cause);
    /// Returns how long until it should be called again, if at all.
    std::optional<Time> tick();

    /// When one of these is readable, call `serve`.
    [[nodiscard]] virtual std::vector<int> descriptors() const = 0;
    virtual void serve() = 0;

protected:
    /// Takes the queue pair from its first state to one in which it can receive.
    virtual void bring_up(const Attempt& attempt, ibv_qp* queue_pair, const End& other) = 0;
    /// Nothing more will be said about the link. `unused` is set if it was never handed over.
    virtual void forget(LinkId /*link*/, std::unique_ptr<Link> /*unused*/) {}

    End open(const Attempt& attempt) override;
    void join(const Attempt& attempt, const End& other) override;
    void announce(LinkId link) override;
    void abandon(LinkId link) override;
    void report_failure(const Attempt& attempt, const Failure& reported) override;
    void note_failure(const Attempt& attempt, const std::string& cause) override;
    void note_degraded(const Attempt& attempt, std::uint16_t mtu) override;
    void note_silence(const Attempt& attempt) override;
    void want(Event::Kind what) override;
    Time now() override;

    [[nodiscard]] LocalPort& port_of(const Attempt& attempt) const;
    /// For the initiator's greeting, where links have their own receive queues.
    static void post_empty_receive(const LocalPort& port, ibv_qp* queue_pair);

    Services services_;
    Handshakes handshakes_;
    /// Links that are not yet joined.
    std::unordered_map<LinkId, std::unique_ptr<Link>> opening_;

private:
    void report_loss(LinkId link, std::string cause);

    RailSet warned_of_mtu_ = 0;
};

// Both complete `address` with where they listen, and throw Error.
std::unique_ptr<Connector> make_ud_connector(const Connector::Services& services, Address& address);
std::unique_ptr<Connector> make_cm_connector(const Connector::Services& services, Address& address);

} // namespace ibring::verbs
