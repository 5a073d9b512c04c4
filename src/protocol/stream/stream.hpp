// All the records between this rank and one peer, in two lanes each way. It outlives any channel.
//
// Open MPI's messages can be delivered only inside its own calls, so ibring's records have a lane of their
// own, and never wait behind them.
#pragma once

#include "ibring/counters.hpp"
#include "protocol/stream/lanes.hpp"

#include <cassert>
#include <concepts>

namespace ibring {

class Stream {
public:
    /// All that must be remembered of a stream in which nothing is under way.
    struct Position {
        std::uint64_t messages_sent = 0;
        std::uint64_t messages_released = 0;
        std::uint64_t messages_taken = 0;
        std::uint64_t control_sent = 0;
        std::uint64_t control_taken = 0;

        static Position at(std::uint64_t first) { return {first, first, first, first, first}; }
    };

    /// A window is how many records of a lane may be outside a ring and not yet released.
    Stream(const Position& position, std::size_t own_window, Counters& counters);
    [[nodiscard]] Position position() const;
    void set_peer_window(std::size_t window) { peer_window_ = window; }

    [[nodiscard]] const Outbound& out(wire::Lane lane) const { return out_[index(lane)]; }
    [[nodiscard]] const Inbound& in(wire::Lane lane) const { return in_[index(lane)]; }

    // Sending.

    /// The longest payload that `send` takes for this lane.
    static std::size_t longest_payload(const Channel& channel, wire::Lane lane);
    /// Numbers the record and sends it, or does nothing. No replay may be due in its lane.
    /// `Channel::flush_ring` must follow.
    Blocked send(Channel& channel, Outgoing record);
    /// The two halves of `send`, for a caller that knows its channel's type and counts instructions.
    Blocked send_by_ring(std::derived_from<Channel> auto& channel, Outgoing record) {
        assert(wire::lane_of(record.kind) == wire::Lane::messages && !out_[0].is_replaying());
        record.sequence = out_[0].next();
        const Blocked blocked =
            channel.append_to_ring(record, static_cast<std::uint32_t>(released_.sequence));
        if (!blocked) {
            out_[0].take_number();
            told_ = released_;
            counters_.ring_sends += wire::ends_message(record.kind) ? 1 : 0;
        }
        return blocked;
    }
    Blocked send_to_queue(std::derived_from<Channel> auto& channel, Outgoing record) {
        const Outbound& lane = out(wire::lane_of(record.kind));
        assert(wire::is_numbered(record.kind) && !lane.is_replaying());
        const std::size_t spare = record.urgency == Urgency::data ? 0 : wire::control_credits;
        if (lane.next() - lane.released() >= peer_window_ + spare) {
            return {Resource::credits};
        }
        record.sequence = lane.next();
        const Acks current = acks();
        SentCopy copy;
        const Blocked blocked = channel.send(record, current, copy);
        if (!blocked) {
            note_told(current);
            note_sent(record, std::move(copy));
        }
        return blocked;
    }
    /// Numbers a whole message that the caller then puts in a ring itself.
    [[gnu::always_inline]] wire::Header stamp_for_ring(std::uint8_t tag, std::size_t size,
                                                       std::uint64_t& sequence) {
        sequence = out_[0].take_number();
        told_ = released_;
        return {static_cast<std::uint32_t>(sequence),
                static_cast<std::uint32_t>(released_.sequence),
                0,
                static_cast<std::uint16_t>(size),
                wire::Kind::message,
                tag};
    }

    void rewind();
    /// Sends again what `rewind` asked for, and counts each record in `sent`.
    Blocked replay(Channel& channel, wire::Lane lane, std::uint64_t& sent);
    /// Takes over a record from a ring that is being given up.
    void retain(std::uint64_t sequence, const RecordView& record);
    /// The peer is gone.
    void discard_outgoing();

    // The peer's acknowledgements. Each returns true if it was news.

    bool note(const Acks& acks);
    bool note_released(std::uint32_t released) { return out_[0].note_released(released); }

    // Receiving.

    /// Keeps a record that cannot be acted on where it lies.
    void keep(std::uint32_t sequence, const RecordView& record, Path path);
    std::optional<StoredRecord> take_kept(wire::Lane lane) { return in_[index(lane)].take_kept(); }
    void note_control_taken() { in_[1].advance(); }

    /// The next message record has been taken from a ring, where it fills so many bytes.
    void note_ring_bytes(std::uint32_t bytes) { ring_bytes_taken_ += bytes; }
    /// These two go around the delivery of a message record. A callback may start further deliveries, and no
    /// record's space is released while any of them may still be reading.
    [[gnu::always_inline]] void begin_delivery() {
        in_[0].advance();
        ++deliveries_;
    }
    [[gnu::always_inline]] void end_delivery() {
        assert(deliveries_ > 0);
        if (--deliveries_ == 0) [[likely]] {
            released_ = {in_[0].next(), ring_bytes_taken_};
        }
    }
    [[nodiscard]] bool is_delivering() const { return deliveries_ != 0; }

    // Our acknowledgements.

    Acks acks();
    /// The result of `acks` has left.
    void note_told(const Acks& acks);
    [[nodiscard]] bool owes_ack();
    /// Half of a window has been freed and not told, so the peer may soon be waiting.
    [[nodiscard]] bool ack_is_due(wire::Lane lane) const;
    [[nodiscard]] std::uint64_t untold_ring_bytes() const { return released_.ring_bytes - told_.ring_bytes; }

private:
    /// How far this rank has come through the peer's messages.
    struct Mark {
        std::uint64_t sequence = 0;
        std::uint64_t ring_bytes = 0;
    };

    static constexpr std::size_t index(wire::Lane lane) { return static_cast<std::size_t>(lane); }

    [[gnu::noinline]] void note_sent(const Outgoing& record, SentCopy copy);

    Mark released_;
    Mark told_;
    std::uint64_t ring_bytes_taken_ = 0;
    std::uint32_t deliveries_ = 0;
    std::uint32_t told_received_;
    std::uint32_t told_control_;
    std::array<Inbound, 2> in_;
    std::array<Outbound, 2> out_;
    std::size_t ack_after_;
    std::size_t peer_window_ = 1;
    Counters& counters_;
};

} // namespace ibring
