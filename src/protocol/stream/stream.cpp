#include "protocol/stream/stream.hpp"

namespace ibring {

using wire::Lane;

Stream::Stream(const Position& position, std::size_t own_window, Counters& counters)
    : released_{position.messages_taken}, told_(released_),
      told_received_(static_cast<std::uint32_t>(position.messages_taken)),
      told_control_(static_cast<std::uint32_t>(position.control_taken)),
      in_{Inbound(position.messages_taken), Inbound(position.control_taken)},
      out_{Outbound(position.messages_sent, position.messages_released),
           Outbound(position.control_sent, position.control_sent)},
      ack_after_(std::max<std::size_t>(1, own_window / 2)), counters_(counters) {}

Stream::Position Stream::position() const {
    assert(out_[0].landed() == out_[0].next() && out_[1].landed() == out_[1].next() && !is_delivering());
    return {out_[0].next(), out_[0].released(), in_[0].next(), out_[1].next(), in_[1].next()};
}

std::size_t Stream::longest_payload(const Channel& channel, Lane lane) {
    const std::size_t by_ring = lane == Lane::messages ? channel.longest_ring_payload() : 0;
    return by_ring != 0 ? by_ring : channel.longest_payload();
}

Blocked Stream::send(Channel& channel, Outgoing record) {
    return wire::lane_of(record.kind) == Lane::messages && channel.longest_ring_payload() != 0
               ? send_by_ring(channel, record)
               : send_to_queue(channel, record);
}

void Stream::note_sent(const Outgoing& record, SentCopy copy) {
    Outbound& out = out_[index(wire::lane_of(record.kind))];
    StoredRecord stored(record.kind, record.tag, record.payload, std::move(copy));
    stored.sequence = out.take_number();
    out.retain(std::move(stored));
    counters_.queue_sends += wire::ends_message(record.kind) ? 1 : 0;
}

void Stream::rewind() {
    for (Outbound& out : out_) {
        out.rewind();
    }
}

Blocked Stream::replay(Channel& channel, Lane lane, std::uint64_t& sent) {
    Outbound& out = out_[index(lane)];
    for (; out.is_replaying(); out.note_replayed(), ++sent) {
        const StoredRecord& record = out.next_replay();
        const Urgency urgency = lane == Lane::messages ? Urgency::data : Urgency::control;
        const Acks current = acks();
        SentCopy unwanted;
        if (const Blocked blocked = channel.send(
                {record.kind, {record.payload()}, urgency, record.tag, record.sequence}, current, unwanted)) {
            return blocked;
        }
        note_told(current);
    }
    return {};
}

void Stream::retain(std::uint64_t sequence, const RecordView& record) {
    StoredRecord stored(record.header.kind, record.header.tag, {record.payload});
    stored.sequence = sequence;
    out_[0].retain(std::move(stored));
}

void Stream::discard_outgoing() {
    for (Outbound& out : out_) {
        out.discard();
    }
}

bool Stream::note(const Acks& acks) {
    const bool released = out_[0].note_released(acks.released);
    const bool landed = out_[0].note_landed(acks.received);
    const bool acted_on = out_[1].note_released(acks.control);
    return released || landed || acted_on;
}

void Stream::keep(std::uint32_t sequence, const RecordView& record, Path path) {
    if (!in_[index(wire::lane_of(record.header.kind))].keep(sequence, record, path)) {
        ++counters_.duplicate_records;
    }
}

Acks Stream::acks() {
    return {static_cast<std::uint32_t>(released_.sequence), static_cast<std::uint32_t>(in_[0].received()),
            static_cast<std::uint32_t>(in_[1].next())};
}

void Stream::note_told(const Acks& acks) {
    assert(acks.released == static_cast<std::uint32_t>(released_.sequence));
    told_ = released_;
    told_received_ = acks.received;
    told_control_ = acks.control;
}

bool Stream::owes_ack() {
    const Acks current = acks();
    // To have released a record is to have received it.
    const bool holds_untold = current.received != told_received_ && current.received != current.released;
    return released_.sequence != told_.sequence || holds_untold || current.control != told_control_;
}

bool Stream::ack_is_due(Lane lane) const {
    return lane == Lane::messages ? released_.sequence - told_.sequence >= ack_after_
                                  : static_cast<std::uint32_t>(in_[1].next()) - told_control_ >= ack_after_;
}

} // namespace ibring
