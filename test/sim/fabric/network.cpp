#include "sim/fabric/network.hpp"

#include "sim/fabric/node.hpp"
#include "sim/fabric/queue_pair.hpp"

namespace ibring::sim {

Network::Network(const Model& initial, std::uint64_t seed) : model(initial), random(seed) {}

Network::~Network() = default;

Node& Network::add_node(PeerId id, const std::vector<Port>& ports) {
    return *(nodes_[id] = std::make_unique<Node>(*this, id, ports));
}

Node* Network::find(PeerId id) const {
    const auto found = nodes_.find(id);
    return found == nodes_.end() ? nullptr : found->second.get();
}

QueuePair& Network::add_queue_pair(Node& node, Node& far_node, Route route) {
    const auto number = static_cast<std::uint32_t>(queue_pairs_.size());
    return *queue_pairs_.emplace_back(std::make_unique<QueuePair>(node, far_node, route, number));
}

Time Network::delay() {
    constexpr std::uint64_t steps_per_hiccup = 48;
    if (model.mischief.hiccup > 0ns && random.one_in(steps_per_hiccup)) {
        return random.up_to(model.mischief.hiccup);
    }
    return random.up_to(model.mischief.jitter);
}

void Network::print(fmt::string_view format, fmt::format_args arguments) const {
    const auto nanoseconds = clock.now().count();
    fmt::print("{:3}.{:09} {}\n", nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000,
               fmt::vformat(format, arguments));
}

} // namespace ibring::sim
