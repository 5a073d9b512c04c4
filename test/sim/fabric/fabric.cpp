#include "sim/fabric/fabric.hpp"

#include "ibring/error.hpp"
#include "sim/fabric/check.hpp"

#include <algorithm>
#include <cstring>

namespace ibring::sim {
namespace {

// An address is this letter, and for each port its subnet and its speed in gigabits.
constexpr std::byte address_mark{'S'};
constexpr std::size_t bytes_per_port = 2;

} // namespace

SimFabric::SimFabric(Node& node, const Settings& settings)
    : node_(node), device_(node.network.model.device), shared_receives_max_(settings.receive_buffers_max) {
    node.send_depth = static_cast<std::uint32_t>(settings.send_depth);
    node.completion_capacity = static_cast<std::uint32_t>(settings.cq_size);
}

SimFabric::~SimFabric() {
    require(node_.registry.count() == 0, "rank {} leaked {} registrations", node_.id, node_.registry.count());
    node_.die();
}

Capabilities SimFabric::capabilities() const {
    return {.rails = node_.rails.size(),
            .key_size = device_.key_size,
            .completion_capacity = node_.completion_capacity,
            .shared_receives = device_.shared_receives,
            .atomics = device_.atomics,
            .reconnects = !device_.shared_memory,
            .read_sink_access =
                device_.iwarp ? Access::local_write | Access::remote_write : Access::local_write,
            .datagrams = {device_.datagram_size, device_.max_inline, node_.send_depth, 4096},
            .max_links = device_.max_links};
}

std::string SimFabric::rail_name(Rail rail) const {
    return fmt::format("sim{}:1", rail);
}

std::string SimFabric::remote_rail_name(Bytes /*address*/, Rail rail) const {
    return fmt::format("far{}:1", rail);
}

std::vector<std::byte> SimFabric::address() const {
    std::vector<std::byte> bytes{address_mark};
    for (const RailState& rail : node_.rails) {
        bytes.push_back(std::byte{rail.port.subnet});
        bytes.push_back(static_cast<std::byte>(rail.port.megabits / 1000));
    }
    return bytes;
}

std::vector<Route> SimFabric::routes(Bytes address) const {
    if (!address.empty() && address[0] != address_mark) {
        return {};
    }
    const std::size_t ports = address.size() / bytes_per_port;
    if (address.size() % bytes_per_port != 1 || ports > max_rails) {
        throw Error("", "a simulated address is malformed", "use what address() returned");
    }
    std::vector<Route> found;
    for (std::size_t local = 0; local < node_.rails.size(); ++local) {
        const Port& port = node_.rails[local].port;
        for (std::size_t remote = 0; remote < ports; ++remote) {
            const Bytes far_port = address.subspan(1 + remote * bytes_per_port);
            // Ports pair off by number where both ends have several on a subnet.
            const bool crossed = local != remote && local < ports && remote < node_.rails.size() &&
                                 node_.rails[remote].port.subnet == port.subnet &&
                                 address[1 + local * bytes_per_port] == far_port[0];
            if (far_port[0] == std::byte{port.subnet} && far_port[1] != std::byte{0} && !crossed) {
                found.push_back(
                    {static_cast<Rail>(local), static_cast<Rail>(remote),
                     std::min(port.megabits, std::to_integer<std::uint32_t>(far_port[1]) * 1000)});
            }
        }
    }
    found.resize(std::min(found.size(), max_rails));
    return found;
}

void SimFabric::connect(PeerId peer, Bytes /*address*/, Route route) {
    ++node_.calls;
    node_.network.trace("rank {} asks for a link to rank {}, rails {}-{}", node_.id, peer, route.local,
                        route.remote);
    Node* far_node = node_.network.find(peer);
    require(far_node != nullptr, "rank {} connected to rank {}, which never talks", node_.id, peer);
    require(node_.rails.at(route.local).port.subnet == far_node->rails.at(route.remote).port.subnet,
            "rank {} connected on a route that does not exist", node_.id);
    node_.connector->connect(*far_node, route);
}

std::optional<Event> SimFabric::next_event() {
    ++node_.calls;
    if (node_.events.empty()) {
        return std::nullopt;
    }
    Event event = std::move(node_.events.front());
    node_.events.pop_front();
    return event;
}

SimFabric::Link& SimFabric::link(LinkId id) {
    const auto found = node_.links.find(id);
    require(found != node_.links.end(), "rank {} used link {}, which is not open", node_.id, id);
    return *found->second;
}

std::optional<SimFabric::Target> SimFabric::import_key(Link& link, Bytes key) {
    require(link.state != QueuePair::State::closed, "rank {} imported a key on a closed link", node_.id);
    if (key.size() < device_.key_size) {
        return std::nullopt;
    }
    Target target;
    std::memcpy(&target.key_, key.data(), sizeof target.key_);
    if (device_.shared_memory) {
        const Registry::Entry* entry = link.far_node.registry.find(target.key_.key);
        if (entry == nullptr) {
            return std::nullopt;
        }
        target.mapping_ = entry->block;
        target.mapped_length_ = entry->block ? entry->length : 0;
    }
    target.link_.reset(&link);
    ++link.targets;
    return target;
}

std::byte* SimFabric::mapped(const Target& target, std::uint64_t address) {
    const std::uint64_t offset = address - address_of(target.mapping_.get());
    return offset < target.mapped_length_ ? target.mapping_.get() + offset : nullptr;
}

WireKey SimFabric::key_for(const Link& link, const Target& target) const {
    require(target.link_.get() == &link, "rank {} used a target on a link that it was not made for",
            node_.id);
    return target.key_;
}

void SimFabric::post_shared_receives(Rail rail, std::span<const Receive> receives) {
    ++node_.calls;
    require(device_.shared_receives, "rank {} has no shared receive queue", node_.id);
    RailState& state = node_.rails.at(rail);
    for (const Receive& receive : receives) {
        state.shared_receives.push_back(accept_receive(node_, rail, receive));
    }
    require(state.shared_receives.size() <= shared_receives_max_, "rank {} overran its shared receive queue",
            node_.id);
    for (; !state.unmatched.empty() && !state.shared_receives.empty(); state.unmatched.pop_front()) {
        const auto& [link, bytes] = state.unmatched.front();
        std::ranges::copy(bytes, state.shared_receives.front().receive.buffer.data);
        link->report_receive(state.shared_receives.front(), static_cast<std::uint32_t>(bytes.size()),
                             WorkStatus::ok);
        state.shared_receives.pop_front();
        state.show_completions();
    }
    // Far more senders try again than can succeed, but not thousands for each buffer.
    for (std::size_t tries = 64 * receives.size(); tries > 0 && !state.starved.empty(); --tries) {
        state.starved.front()->resume();
        state.starved.pop_front();
    }
}

void SimFabric::post_receives(Link& link, std::span<const Receive> receives) {
    ++node_.calls;
    for (const Receive& receive : receives) {
        link.post_receive(receive);
    }
}

void SimFabric::send(Link& link, Buffer buffer, Work work) {
    link.post({Request::Kind::send, buffer, work});
}

void SimFabric::write(Link& link, Buffer buffer, std::uint64_t address, const Target& target, Work work) {
    const bool probe = buffer.length == 0 && !target.link_;
    link.post({Request::Kind::write, buffer, work, address, probe ? WireKey{} : key_for(link, target)});
}

void SimFabric::read(Link& link, Buffer buffer, std::uint64_t address, const Target& target, Work work) {
    const bool probe = buffer.length == 0 && !target.link_ && device_.iwarp && link.traits.initiator;
    link.post({Request::Kind::read, buffer, work, address, probe ? WireKey{} : key_for(link, target)});
}

void SimFabric::atomic(Link& link, Buffer buffer, std::uint64_t address, const Target& target,
                       AtomicOperands operands, Work work) {
    link.post({Request::Kind::atomic, buffer, work, address, key_for(link, target), operands});
}

std::size_t SimFabric::poll(Rail rail, std::span<Completion> completions) {
    ++node_.calls;
    node_.spend(node_.network.model.timing.call);
    node_.last_poll = node_.now();
    auto& queue = node_.rails.at(rail).completions;
    std::size_t count = 0;
    for (; count < completions.size() && !queue.empty() && queue.front().visible <= node_.now(); ++count) {
        const QueuedCompletion& entry = queue.front();
        node_.network.trace("rank {} link {} polls {} {:#x}, status {}", node_.id, entry.completion.link,
                            entry.of == QueuedCompletion::Of::request ? "request" : "receive",
                            entry.completion.id, static_cast<int>(entry.completion.status));
        RailState& state = node_.rails[rail];
        if (entry.queue_pair != nullptr) {
            entry.queue_pair->polled(entry);
        } else if (entry.of == QueuedCompletion::Of::datagram) {
            state.outstanding -= entry.request - std::exchange(state.datagrams_freed, entry.request);
        } else {
            --state.outstanding;
        }
        completions[count] = entry.completion;
        queue.pop_front();
    }
    return count;
}

} // namespace ibring::sim
