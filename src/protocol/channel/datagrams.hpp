// Datagrams: one queue pair on each rail reaches every peer, with no connection. The network may lose,
// repeat and reorder them.
#pragma once

#include "protocol/channel/receive_queue.hpp"
#include "protocol/channel/send_queue.hpp"
#include "wire/card.hpp"

namespace ibring {

/// A rail's datagram queue pair.
class DatagramPort {
public:
    DatagramPort(Context& context, RailPools& pools);

    Blocked send(const Peer& to, Bytes address, Route route, const Outgoing& record, const Acks& acks,
                 SentCopy& copy);
    /// An empty datagram, which only uses up a receive. It is left out if there is no room.
    void send_filler(PeerId to, Bytes address, Route route);
    /// A datagram that failed is one that was lost, so every completion counts alike.
    void retire(WorkId id, EndedRequests& ended) { queue_.retire(id, ended); }
    [[nodiscard]] bool has_slots() const {
        return queue_.room_for(Urgency::data, Resource::datagram_slots).on != Resource::datagram_slots;
    }

    ReceiveQueue& receives() { return receives_; }

private:
    Context& context_;
    RailPools& pools_;
    SendQueue queue_;
    ReceiveQueue receives_;
};

/// The datagrams to one peer, and the timer that has them sent again.
class DatagramChannel final : public Channel {
public:
    /// `card` outlives the channel.
    DatagramChannel(Context& context, const Peer& peer, const PeerCard& card, DatagramPort& port,
                    Route route);

    [[nodiscard]] std::size_t longest_payload() const override { return longest_payload_; }
    Blocked send(const Outgoing& record, const Acks& acks, SentCopy& copy) override;

    [[nodiscard]] Route route() const { return route_; }
    void reroute(DatagramPort& port, Route route);

    /// Numbered records that have left this way for the first time or again.
    [[nodiscard]] std::size_t records_sent() const { return records_sent_; }

    /// When the peer should have answered, if it has been sent anything.
    [[nodiscard]] std::optional<Time> deadline() const { return deadline_; }
    void await_answer();
    void note_answer();
    /// The deadline has passed. The next is further off, and until an answer comes only one record may leave:
    /// thousands of senders that repeat their windows would overflow the receiver again.
    void note_timeout();
    [[nodiscard]] unsigned timeouts() const { return timeouts_; }
    /// It has not answered for a second or so. Only a link can tell a stopped peer from a lost one.
    [[nodiscard]] bool is_silent() const { return timeouts_ >= timeouts_until_silent; }

private:
    static constexpr unsigned timeouts_until_silent = 7;

    Context& context_;
    const Peer& peer_;
    Bytes address_;
    DatagramPort* port_;
    Route route_;
    std::size_t longest_payload_;
    std::size_t records_sent_ = 0;
    std::optional<Time> deadline_;
    unsigned timeouts_ = 0;
    std::array<std::size_t, 2> allowance_{SIZE_MAX, SIZE_MAX}; ///< Records, by lane.
};

} // namespace ibring
