// The UD queue pair that carries one rail's datagrams for the protocol, on the rail's completion queue.
#pragma once

#include "fabric/verbs/queues/destinations.hpp"

namespace ibring::verbs {

/// What every rail can do. `size` is the rank's longest datagram.
DatagramTraits plan_datagrams(const Hardware& hardware, std::uint32_t size);

class DatagramQueue {
public:
    /// Throws Error.
    DatagramQueue(const LocalPort& port, Rail rail, const Address& own, const DatagramTraits& traits,
                  std::size_t address_handles);

    [[nodiscard]] std::uint32_t number() const { return queue_.queue_pair->qp_num; }
    [[nodiscard]] std::uint32_t max_inline() const { return max_inline_; }

    /// False if nothing was posted.
    bool send(PeerId peer, Bytes address, Route route, Buffer buffer, Work work);
    void post_receives(std::span<const Receive> receives);
    /// Takes each of the queue pair's failed completions. False if it is not the protocol's.
    bool note_failure(WorkId id);

private:
    /// An error stops the queue pair. A marker then goes behind the requests on each of its two queues. Once
    /// both have been flushed, nothing is outstanding, and it starts again under the number that peers know.
    enum class State : std::uint8_t { running, draining, dead };

    int post_send(const Destination& to, Buffer buffer, Work work);
    void drain();
    void restart();

    const LocalPort& port_;
    Rail rail_;
    std::uint32_t queue_key_;
    std::uint32_t max_inline_ = 0;
    State state_ = State::running;
    unsigned markers_ = 0;
    std::vector<Receive> held_; ///< Posted while it was not running.
    Destinations destinations_;
    ChargedQueuePair queue_;
};

} // namespace ibring::verbs
