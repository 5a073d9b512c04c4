#include "sim/fabric/handshake.hpp"

#include "sim/fabric/queue_pair.hpp"

namespace ibring::sim {
namespace {

using State = QueuePair::State;

QueuePair*& newest_on(Node& node, const Node& far_node, Route route) {
    return node.newest[{far_node.id, route.local, route.remote}];
}

Time datagram_delay(Network& network) {
    return network.model.timing.latency + network.random.skewed(network.model.mischief.hiccup * 16);
}

bool datagram_reaches(const QueuePair& end) {
    Network& network = end.node.network;
    const bool listening = !network.model.device.shared_memory || end.node.last_poll + 200ms > end.node.now();
    return end.node.alive && listening && end.path_works() &&
           !network.random.one_in(network.model.mischief.lost_handshakes);
}

void open_if_waiting(QueuePair& end) {
    if (end.state == State::connecting && end.node.alive) {
        end.open();
    }
}

/// The request has reached `end`'s process. False if that has moved on to a later link.
bool accept(QueuePair& end) {
    if (end.accepted || end.state != State::connecting) {
        return end.state != State::closed;
    }
    Network& network = end.node.network;
    end.accepted = true;
    // Some connectors announce the link at once, others when the initiator has confirmed it.
    if (network.random.one_in(2)) {
        end.open();
    }
    return true;
}

void send_request(QueuePair& end, Time interval) {
    Network& network = end.node.network;
    if (end.state != State::connecting || !end.node.alive) {
        return;
    }
    network.clock.after(interval,
                        [&end, interval] { send_request(end, std::min<Time>(interval * 2, 100ms)); });
    network.clock.after(datagram_delay(network), [&end, &network] {
        if (!datagram_reaches(*end.far) || !accept(*end.far)) {
            return;
        }
        network.clock.after(datagram_delay(network), [&end, &network] {
            if (end.state == State::connecting && datagram_reaches(end)) {
                end.open();
                network.clock.after(datagram_delay(network), [&end] { open_if_waiting(*end.far); });
            }
        });
    });
}

void give_up(QueuePair& end) {
    Network& network = end.node.network;
    if (end.state != State::connecting) {
        return;
    }
    // A fabric that cannot reconnect waits for as long as the peer lives, and its verdict is final.
    const bool final = network.model.device.shared_memory;
    if (final && end.far_node.alive && end.far->state != State::closed) {
        return network.clock.after(network.model.timing.handshake_timeout, [&end] { give_up(end); });
    }
    end.state = State::closed;
    network.trace("rank {} gives up connecting to rank {}", end.node.id, end.far_node.id);
    end.node.report({.kind = Event::Kind::connect_failed,
                     .peer = end.far_node.id,
                     .route = end.route,
                     .cause = "no answer came",
                     .remedy = final ? "find out why the peer ended" : ""});
}

QueuePair& make_end(Node& node, Node& far_node, Route route, std::uint64_t name) {
    QueuePair& end = node.network.add_queue_pair(node, far_node, route);
    end.traits.name = name;
    end.far = &end;
    return end;
}

void ask(QueuePair& end) {
    Network& network = end.node.network;
    end.asked = true;
    // Without shared receives one end must accept, so crossing requests are settled in the first's favour.
    const Device& device = network.model.device;
    end.traits.initiator = !end.far->traits.initiator || (device.shared_receives && !device.iwarp);
    network.clock.after(network.model.timing.handshake_timeout, [&end] { give_up(end); });
    network.clock.at(end.node.now(), [&end] { send_request(end, 1ms); });
}

/// Makes `end` the one that its process will open next. An attempt that it displaces goes on with it.
void install(QueuePair& end) {
    QueuePair* older = std::exchange(newest_on(end.node, end.far_node, end.route), &end);
    if (older != nullptr && older->state == State::connecting) {
        older->state = State::closed;
        if (older->asked) {
            ask(end);
        }
    }
}

} // namespace

void request_link(Node& node, Node& far_node, Route route) {
    QueuePair* current = newest_on(node, far_node, route);
    const bool forsaken = current != nullptr && current->state == State::connecting && !current->asked &&
                          current->far->state == State::closed;
    if (current != nullptr && current->state != State::closed && !forsaken) {
        if (current->state == State::connecting && !current->asked) {
            ask(*current);
        }
        return;
    }
    const std::uint64_t name = node.network.name_link();
    QueuePair& near_end = make_end(node, far_node, route, name);
    if (&node != &far_node) {
        near_end.far = &make_end(far_node, node, {route.remote, route.local, route.megabits}, name);
        near_end.far->far = &near_end;
    }
    install(near_end);
    ask(near_end);
    if (near_end.far != &near_end) {
        install(*near_end.far);
    }
}

} // namespace ibring::sim
