// How a datagram crosses the network: late, out of order, twice, or not at all.
#include "sim/fabric/check.hpp"
#include "sim/fabric/fabric.hpp"

#include <algorithm>

namespace ibring::sim {
namespace {

void arrive(Node& node, Rail rail, const std::vector<std::byte>& bytes) {
    RailState& state = node.rails[rail];
    if (!node.alive || state.outages != 0) {
        return;
    }
    if (state.datagram_receives.empty()) {
        ++node.datagrams_dropped;
        return;
    }
    const auto [receive, key] = state.datagram_receives.front();
    state.datagram_receives.pop_front();
    require(node.registry.find(key) != nullptr, "rank {} deregistered a posted receive", node.id);
    std::ranges::copy(bytes, receive.buffer.data + datagram_prefix);
    const auto length = static_cast<std::uint32_t>(datagram_prefix + bytes.size());
    node.complete(rail, {{receive.id, 0, length, WorkStatus::ok}, QueuedCompletion::Of::shared_receive});
}

} // namespace

void transmit_datagram(Node& from, Node& to, Route route, Bytes bytes) {
    Network& network = from.network;
    const Mischief& mischief = network.model.mischief;
    if (from.rails[route.local].outages != 0) {
        return;
    }
    for (int copies = network.random.one_in(mischief.lost_datagrams) ? 2 : 1; copies > 0; --copies) {
        if (network.random.one_in(mischief.lost_datagrams)) {
            continue;
        }
        const Time longest = network.random.one_in(mischief.lost_datagrams) ? Time(200ms) : Time{};
        // All who send to a port share its wire.
        RailState& far = to.rails[route.remote];
        far.datagrams_until =
            std::max(far.datagrams_until, network.clock.now()) + time_for(bytes.size() + 64, route.megabits);
        network.clock.at(
            far.datagrams_until + network.model.timing.latency + network.delay() +
                network.random.skewed(longest),
            [&to, route, copy = std::vector(bytes.begin(), bytes.end())] { arrive(to, route.remote, copy); });
    }
}

void SimFabric::post_datagram_receives(Rail rail, std::span<const Receive> receives) {
    ++node_.calls;
    auto& queue = node_.rails.at(rail).datagram_receives;
    for (const Receive& receive : receives) {
        require(receive.buffer.length >= datagram_prefix + device_.datagram_size,
                "rank {} posted a short datagram buffer", node_.id);
        queue.push_back(accept_receive(node_, rail, receive));
    }
    require(queue.size() <= capabilities().datagrams.receive_depth,
            "rank {} overran its datagram receive queue", node_.id);
}

bool SimFabric::send_datagram(PeerId peer, Bytes /*address*/, Route route, Buffer buffer, Work work) {
    Network& network = node_.network;
    RailState& rail = node_.rails.at(route.local);
    network.trace("rank {} sends a datagram of {} bytes to rank {}, rails {}-{}", node_.id, buffer.length,
                  peer, route.local, route.remote);
    require(buffer.length <= device_.datagram_size, "rank {} sent a datagram of {} bytes", node_.id,
            buffer.length);
    require(rail.datagrams_posted - rail.datagrams_freed < node_.send_depth,
            "rank {} overran its datagram send queue", node_.id);
    Node* far_node = network.find(peer);
    if (far_node == nullptr || network.random.one_in(4 * network.model.mischief.lost_datagrams)) {
        return false;
    }
    node_.reserve_completion(route.local);
    node_.spend(network.model.timing.call);
    ++node_.posts;
    const std::uint64_t number = ++rail.datagrams_posted;

    // The device reads a buffer that is not inline only when it sends it.
    const bool is_inline = buffer.length <= device_.max_inline;
    const Registry::Key key = is_inline ? 0 : checked_key(node_, route.local, buffer, Access::local_read);
    std::vector copy(buffer.data, buffer.data + (is_inline ? buffer.length : 0));
    rail.wire_free = std::max(rail.wire_free, node_.now()) + time_for(buffer.length, route.megabits);
    network.clock.at(rail.wire_free, [=, &node = node_, copy = std::move(copy)] {
        if (!node.alive) {
            return;
        }
        require(is_inline || node.registry.find(key) != nullptr, "rank {} deregistered a datagram's buffer",
                node.id);
        transmit_datagram(node, *far_node, route,
                          is_inline ? Bytes(copy) : Bytes(buffer.data, buffer.length));
        if (work.signalled) {
            node.complete(route.local,
                          {{work.id, 0, 0, WorkStatus::ok}, QueuedCompletion::Of::datagram, nullptr, number});
        }
    });
    return true;
}

} // namespace ibring::sim
