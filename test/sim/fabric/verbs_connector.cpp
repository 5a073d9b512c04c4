#include "fabric/verbs/connect/handshake.hpp"
#include "sim/fabric/check.hpp"
#include "sim/fabric/connector.hpp"
#include "sim/fabric/queue_pair.hpp"

namespace ibring::sim {
namespace {

using verbs::Attempt;
using verbs::End;

class VerbsConnector final : public Connector, private verbs::HandshakeDriver {
public:
    explicit VerbsConnector(Node& node)
        : node_(node), network_(node.network),
          handshakes_(*this, node.id, wire_version, 0, network_.model.device.max_links) {}

    void connect(Node& far_node, Route route) override {
        network_.clock.at(node_.now(), [this, peer = far_node.id, route] {
            drive([&] { handshakes_.connect(peer, route, std::array{verbs::Path{}}); });
        });
    }
    void confirm(PeerId peer, std::uint64_t name) override {
        for (const auto& [link, end] : ends_) {
            if (end->far_node.id == peer && end->traits.name == name) {
                return heard(*end);
            }
        }
    }
    void heard(QueuePair& end) override {
        drive([&] { handshakes_.confirm(end.id); });
    }
    void closed(QueuePair& end) override {
        network_.clock.at(node_.now(), [this, &end] { drive([&] { handshakes_.closed(end.id); }); });
    }

private:
    /// What the fabric's thread does, whatever the process is busy with.
    void drive(const std::function<void()>& step) {
        if (node_.alive) {
            step();
            tick_at(now() + 1ms); // Not after every step: a tick visits every unfinished attempt.
        }
    }

    void tick_at(Time due) {
        if (due >= next_tick_) {
            return;
        }
        next_tick_ = due;
        network_.clock.at(due, [this, due] {
            if (next_tick_ == due && node_.alive) {
                next_tick_ = Time::max();
                tick_at(handshakes_.tick().value_or(Time::max()));
            }
        });
    }

    End open(const Attempt& attempt) override {
        Node& far_node = *network_.find(attempt.peer);
        Route route = attempt.route;
        route.megabits =
            std::min(node_.rails[route.local].port.megabits, far_node.rails[route.remote].port.megabits);
        QueuePair& end = network_.add_queue_pair(node_, far_node, route);
        end.id = attempt.link;
        end.traits.name = attempt.name;
        end.traits.initiator = attempt.initiator;
        ends_[attempt.link] = &end;
        return {end.number,
                {.mtu = 1024, .read_depth = 1, .max_transfer = network_.model.device.max_transfer}};
    }

    void join(const Attempt& attempt, const End& other) override {
        QueuePair& end = *ends_.at(attempt.link);
        end.far = &network_.queue_pair(other.queue_pair);
        require(end.far->traits.name == end.traits.name && &end.far->far_node == &node_,
                "rank {} joined a queue pair of another attempt", node_.id);
    }

    std::uint32_t loop_back(const Attempt& /*attempt*/, const End& own) override { return own.queue_pair; }

    void send(const Attempt& attempt, const verbs::Message& message) override {
        Random& random = network_.random;
        const Mischief& mischief = network_.model.mischief;
        Node& far_node = *network_.find(attempt.peer);
        if (node_.rails[attempt.route.local].outages + far_node.rails[attempt.route.remote].outages > 0) {
            return;
        }
        for (int copies = random.one_in(mischief.lost_handshakes) ? 2 : 1; copies > 0; --copies) {
            if (random.one_in(mischief.lost_handshakes)) {
                continue;
            }
            const Time longest = random.one_in(mischief.lost_handshakes) ? Time(6s) : mischief.hiccup * 16;
            auto& far = static_cast<VerbsConnector&>(*far_node.connector);
            network_.clock.after(network_.model.timing.latency + random.skewed(longest),
                                 [&far, bytes = verbs::encode(message)] { far.receive(bytes); });
        }
    }

    void receive(Bytes bytes) {
        const auto message = verbs::decode_message(bytes);
        require(message.has_value(), "rank {} cannot read a handshake", node_.id);
        network_.trace("rank {} gets handshake {} of attempt {} from rank {}", node_.id,
                       static_cast<int>(message->kind), message->attempt, message->from);
        drive([&] { handshakes_.receive(*message, {}); });
    }

    void announce(LinkId link) override { ends_.extract(link).mapped()->open(); }
    void abandon(LinkId link) override { ends_.extract(link).mapped()->state = QueuePair::State::closed; }

    void report_failure(const Attempt& attempt, const verbs::Failure& failure) override {
        network_.trace("rank {} cannot connect to rank {}: {}", node_.id, attempt.peer, failure.cause);
        node_.report({Event::Kind::connect_failed,
                      attempt.peer,
                      attempt.route,
                      0,
                      {},
                      failure.cause,
                      failure.remedy,
                      failure.final,
                      failure.peer_answers});
    }

    void want(Event::Kind what) override { node_.report({.kind = what}); }

    Time now() override { return network_.clock.now(); }

    Node& node_;
    Network& network_;
    verbs::Handshakes handshakes_;
    std::map<LinkId, QueuePair*> ends_; ///< Still connecting.
    Time next_tick_ = Time::max();
};

} // namespace

std::unique_ptr<Connector> make_verbs_connector(Node& node) {
    return std::make_unique<VerbsConnector>(node);
}

} // namespace ibring::sim
