#include "sim/fabric/connector.hpp"
#include "sim/fabric/queue_pair.hpp"

namespace ibring::sim {
namespace {

class DirectConnector final : public Connector {
public:
    explicit DirectConnector(Node& node) : node_(node) {}

    void connect(Node& far_node, Route route) override {
        QueuePair& end = end_towards(far_node, route);
        if (end.state == QueuePair::State::connecting && !std::exchange(end.traits.initiator, true)) {
            end.far = &static_cast<DirectConnector&>(*far_node.connector).end_towards(node_, route);
            end.far->far = &end;
            await_poll(end, node_.network.clock.now(), node_.network.model.timing.latency);
        }
    }
    void heard(QueuePair& end) override { end.open(); }
    void closed(QueuePair& /*end*/) override {}

private:
    QueuePair& end_towards(Node& far_node, Route route) {
        QueuePair*& end = ends_[far_node.id];
        if (end == nullptr) {
            end = &node_.network.add_queue_pair(node_, far_node, route);
            end->id = static_cast<LinkId>(ends_.size());
        }
        return *end;
    }

    void await_poll(QueuePair& end, Time asked, Time interval) {
        end.far_node.wake();
        end.far_node.interrupt();
        node_.network.clock.after(interval + node_.network.delay(), [=, this, &end] {
            if (end.state != QueuePair::State::connecting || !node_.alive) {
                return;
            }
            if (!end.far_node.alive) {
                end.state = QueuePair::State::closed;
                node_.report({Event::Kind::connect_failed,
                              end.far_node.id,
                              end.route,
                              0,
                              {},
                              "the peer is gone",
                              "find out why it ended",
                              true});
            } else if (end.far_node.last_poll >= asked) {
                end.open();
            } else {
                await_poll(end, asked, std::min<Time>(interval * 2, 100ms));
            }
        });
    }

    Node& node_;
    std::map<PeerId, QueuePair*> ends_;
};

} // namespace

std::unique_ptr<Connector> make_direct_connector(Node& node) {
    return std::make_unique<DirectConnector>(node);
}

} // namespace ibring::sim
