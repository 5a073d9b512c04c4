#include "sim/fabric/node.hpp"

#include "sim/fabric/check.hpp"
#include "sim/fabric/queue_pair.hpp"

namespace ibring::sim {

Node::Node(Network& owner, PeerId self, const std::vector<Port>& ports) : network(owner), id(self) {
    connector =
        network.model.device.shared_memory ? make_direct_connector(*this) : make_verbs_connector(*this);
    for (const Port& port : ports) {
        rails.push_back({port});
    }
}

void Node::report(Event event) {
    if (alive) {
        events.push_back(std::move(event));
        wake();
        interrupt();
    }
}

void Node::reserve_completion(Rail rail) {
    require(++rails[rail].outstanding <= completion_capacity,
            "rank {} has more outstanding on rail {} than its completion queue's {} entries", id, rail,
            completion_capacity);
}

void Node::complete(Rail rail, QueuedCompletion entry) {
    auto& queue = rails[rail].completions;
    entry.visible =
        std::max(network.clock.now() + network.delay(), queue.empty() ? 0ns : queue.back().visible);
    queue.push_back(entry);
    network.clock.at(entry.visible, [this] {
        wake();
        interrupt();
    });
}

void Node::cut(Rail rail, Time duration, bool noticed) {
    network.trace("rank {} rail {} is cut for {} ns", id, rail, duration.count());
    ++rails[rail].outages;
    network.clock.after(duration, [this, rail] { --rails[rail].outages; });
    if (noticed) {
        const Time lag = network.random.skewed(Time(10ms));
        network.clock.after(lag, [this, rail] {
            report({.kind = Event::Kind::rail_down, .route = {rail}, .cause = "the port is down"});
        });
        network.clock.after(lag + duration,
                            [this, rail] { report({.kind = Event::Kind::rail_up, .route = {rail}}); });
    }
}

void Node::die() {
    alive = false;
    wake = [] {};
    for (const auto& [link, queue_pair] : links) {
        queue_pair->fail(WorkStatus::flushed, "the process died");
    }
}

} // namespace ibring::sim
