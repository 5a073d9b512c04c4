// One process's hardware: its CPU time, its ports and their queues. It outlives the process.
#pragma once

#include "sim/fabric/connector.hpp"
#include "sim/fabric/network.hpp"
#include "sim/fabric/registry.hpp"

#include <deque>
#include <map>

namespace ibring::sim {

struct PostedReceive {
    Receive receive;
    Registry::Key key;
};

struct QueuedCompletion {
    enum class Of : std::uint8_t { request, own_receive, shared_receive, datagram };
    Completion completion;
    Of of;
    QueuePair* queue_pair = nullptr; ///< Null for datagrams.
    std::uint64_t request = 0;       ///< Its number on the link.
    Time visible{};
};

struct RailState {
    Port port;
    unsigned outages = 0;
    Time wire_free{}; ///< When the port has sent all that it was given.
    std::deque<PostedReceive> shared_receives;
    std::deque<QueuePair*> starved; ///< Peers' senders that found no shared receive.
    /// Sends that a software fabric keeps for want of a receive. They outlive their link.
    std::deque<std::pair<QueuePair*, std::vector<std::byte>>> unmatched;
    std::deque<PostedReceive> datagram_receives;
    std::uint64_t datagrams_posted = 0;
    std::uint64_t datagrams_freed = 0;
    Time datagrams_until{}; ///< When the port has taken all that were sent to it.
    std::deque<QueuedCompletion> completions;
    std::size_t outstanding = 0; ///< Requests and receives that may yet need room in `completions`.

    void show_completions() {
        for (QueuedCompletion& entry : completions) {
            entry.visible = {};
        }
    }
};

class Node {
public:
    Node(Network& owner, PeerId self, const std::vector<Port>& ports);

    /// The process's own time, which runs ahead of the network's while it computes.
    [[nodiscard]] Time now() const { return std::max(network.clock.now(), busy_until_); }
    void spend(Time span) { busy_until_ = now() + span; }

    void report(Event event);
    void complete(Rail rail, QueuedCompletion entry);
    /// Counts one more request that needs room in the rail's completion queue.
    void reserve_completion(Rail rail);

    /// Breaks a rail for a while. Unless `noticed`, the fault is in a switch, and no event tells of it.
    void cut(Rail rail, Time duration, bool noticed);
    /// The process is gone: its links fall silent.
    void die();

    Network& network;
    const PeerId id;
    Registry registry{*this};
    std::vector<RailState> rails;
    std::uint32_t send_depth = 0;
    std::uint32_t completion_capacity = 0;
    bool alive = true;
    Time last_poll{};
    Time stopped_until{}; ///< As by a debugger: no thread of the process runs.

    std::deque<Event> events;
    std::map<LinkId, QueuePair*> links; ///< Those announced and not yet closed.
    std::unique_ptr<Connector> connector;

    /// Told whenever the process has something new to find.
    std::function<void()> wake = [] {};
    /// Told only of what a device would raise an interrupt for: a completion or an event.
    std::function<void()> interrupt = [] {};

    std::uint64_t calls = 0; ///< Made to the fabric.
    std::uint64_t posts = 0;
    std::uint64_t datagrams_dropped = 0; ///< For want of a receive.
    std::uint64_t stalls = 0;            ///< Its sends that found a shared receive queue empty.

private:
    Time busy_until_{};
};

} // namespace ibring::sim
