// Numbers outgoing records and sends each by ring or by queue, keeping it until it is acknowledged.
#pragma once

#include "protocol/completions.hpp"
#include "protocol/core.hpp"
#include "protocol/streak.hpp"
#include "protocol/trace.hpp"

namespace ibring {

template <Fabric F>
class Sender {
public:
    Sender(Core<F>& core, Completions<F>& completions)
        : core_(core), completions_(completions), streak_(core.settings.coalesce_after) {}

    /// The whole of a short send to a busy peer, when no completion is due. False means that nothing
    /// happened.
    [[gnu::always_inline]] bool try_express(Session<F>& s, std::uint8_t tag, const Payload& payload) {
        Link<F>* link = s.express;
        if (link == nullptr || payload.size() > Payload::short_size) [[unlikely]] {
            return false;
        }
        OutRing<F>& ring = *link->out;
        if (ring.writer.full() || (!link->queue.has_plain_room() && ring.registration != nullptr) ||
            streak_.holds(s.peer, s.next_sequence, payload)) [[unlikely]] {
            return false;
        }
        ++core_.counters.ring_sends;
        const std::uint64_t sequence = s.next_sequence++;
        const auto run = ring.writer.template append<true>(
            stamp(s, *link, wire::Kind::message, tag, sequence, payload.size()), sequence, payload);
        if (ring.registration != nullptr) {
            link->queue.write_plain(source_of(ring, run), ring.address + run.offset, ring.target);
        }
        return true;
    }

    /// Sends a message unless it would have to wait, or would pass one that does.
    [[gnu::noinline]] bool try_send(Session<F>& s, std::uint8_t tag, const Payload& payload) {
        if (s.link == nullptr) {
            return false;
        }
        if (s.holding && ends_holding(s, payload)) {
            find_room(s);
            flush_messages(s);
        }
        if (s.has_backlog()) {
            return false;
        }
        s.holding = s.link->out && streak_.holds(s.peer, s.next_sequence, payload);
        if (s.holding) {
            return false;
        }
        if (try_data(s, wire::Kind::message, tag, payload)) {
            return true;
        }
        find_room(s);
        return try_data(s, wire::Kind::message, tag, payload);
    }

    void enqueue(Session<F>& s, Message& message) {
        ++(s.holding ? core_.counters.held_sends : core_.counters.waited_sends);
        s.held_bytes += s.holding ? RingLayout::stride(message.parts[0].size() + message.parts[1].size()) : 0;
        s.messages.push(message);
        hold_back(s);
    }

    Streak& streak() { return streak_; }

    bool try_data(Session<F>& s, wire::Kind kind, std::uint8_t tag, const Payload& payload) {
        const bool sent = emit(s, kind, tag, payload, Urgency::data);
        post_appended(s);
        return sent;
    }

    /// Control records go ahead of waiting data, and have credits of their own.
    template <typename Body>
    void send_control(Session<F>& s, wire::Kind kind, const Body& body, Bytes rest = {}) {
        if (s.state != Session<F>::State::alive) {
            return;
        }
        const Payload payload{wire::bytes_of(body), rest};
        if (s.control.empty() && emit(s, kind, 0, payload, Urgency::control)) {
            post_appended(s);
        } else {
            s.control.emplace_back(kind, 0, 0, payload, &core_.heap);
            hold_back(s);
        }
    }

    /// Takes in the peer's latest credits, and frees what they cover.
    void refresh(Session<F>& s) {
        for (Link<F>* link : s.links) {
            if (link->in && std::exchange(link->in->latest_noted, link->in->reader.end_sequence()) !=
                                link->in->reader.end_sequence()) {
                link->note(link->in->latest);
            }
            if (const auto report = link->mailbox.read()) {
                s.note_ack(report->ack - s.acked);
                link->note_credits(report->credits - link->credits_returned);
                s.announced_leaving = s.announced_leaving || report->leaving != 0;
            }
        }
        if (s.link != nullptr && s.link->out) {
            s.link->out->writer.reclaim(s.acked);
        }
        drop_acknowledged(s);
    }

    /// Replays first, because nothing newer can be delivered before them.
    void flush_control(Session<F>& s) {
        while (s.replaying() && s.link != nullptr &&
               post_to_queue(*s.link, s.replay->kind, s.replay->tag, s.replay->sequence, {s.replay->bytes},
                             Urgency::data)) {
            ++s.replay;
            ++core_.counters.replayed_records;
        }
        while (!s.control.empty() &&
               emit(s, s.control.front().kind, 0, {s.control.front().bytes}, Urgency::control)) {
            s.control.pop_front();
        }
        post_appended(s);
    }

    /// Messages that waited leave together, in one write where they can.
    void flush_messages(Session<F>& s) {
        s.holding = false;
        s.held_bytes = 0;
        while (!s.messages.empty() && s.control.empty()) {
            const Message& message = s.messages.front();
            if (!emit(s, wire::Kind::message, message.tag, {message.parts[0], message.parts[1]},
                      Urgency::data)) {
                break;
            }
            core_.finish(s.messages.pop(), Status::ok);
        }
        post_appended(s);
        update_express(s);
    }

    void update_express(Session<F>& s) {
        const bool clear = s.link != nullptr && s.link->out && !s.has_backlog() && !core_.tracing;
        s.express = clear ? s.link : nullptr;
    }

    /// Moves what the peer has not acknowledged out of a link's ring, which takes no more records.
    void retire_ring(Link<F>& link) {
        Session<F>& s = link.session;
        RingWriter& writer = link.out->writer;
        std::pmr::list<StoredRecord> records(&core_.heap);
        for (writer.reclaim(s.acked); !writer.empty();) {
            const RecordView record = writer.drop_oldest();
            records.emplace_back(record.header.kind, record.header.tag,
                                 wire::widen(record.header.sequence, s.acked), Payload{record.payload},
                                 &core_.heap);
        }
        s.retained.merge(records, [](const auto& a, const auto& b) { return a.sequence < b.sequence; });
        link.returning = std::exchange(link.out, std::nullopt);
        update_express(s);
    }

    /// Sends one record to the peer's receive queue, if credits and buffers allow. It is not kept.
    bool post_to_queue(Link<F>& link, wire::Kind kind, std::uint8_t tag, std::uint64_t sequence,
                       const Payload& payload, Urgency urgency, bool signalled = false) {
        post_appended(link.session);
        if (kind != wire::Kind::hello && !link.carries_records()) {
            introduce(link.session);
            return false;
        }
        if (!link.has_credit(urgency) || !link.queue.has_room(urgency)) {
            return false;
        }
        const auto length = static_cast<std::uint32_t>(sizeof(wire::Header) + payload.size());
        std::array<std::byte, RailPools::small_size> staging;
        Buffer buffer{staging.data(), length, nullptr};
        typename SendQueue<F>::Held held;
        const bool goes_inline = length <= std::min<std::size_t>(link.traits.max_inline, staging.size());
        if (!goes_inline && !find_buffer(link, buffer, held)) {
            return false;
        }
        const wire::Header header = stamp(link.session, link, kind, tag, sequence, payload.size());
        std::memcpy(buffer.data, &header, sizeof header);
        payload.copy_to(buffer.data + sizeof header);
        trace(link, "queue", header);
        ++link.credits_spent;
        link.queue.send(buffer, signalled || !goes_inline);
        if (!goes_inline) {
            link.queue.hold_behind_last(std::move(held));
        }
        return true;
    }

private:
    /// Nobody may come back for a message that borrows nothing, so those before it cannot wait either. They
    /// take at most half of the ring, so that it need not wait for room behind them.
    static bool ends_holding(const Session<F>& s, const Payload& next) {
        return next.tail.empty() || !s.link->out ||
               s.held_bytes + RingLayout::stride(next.size()) > s.link->out->writer.capacity() / 2;
    }

    void find_room(Session<F>& s) {
        completions_.poll(s.link->route.local);
        refresh(s);
    }

    void introduce(Session<F>& s) {
        for (Link<F>* link : s.links) {
            if (std::exchange(link->hello_deferred, false) && !link->hello_sent) {
                core_.schedule(*link, send_hello);
            }
        }
    }

    /// Points `buffer` at pinned memory of its length, which `held` owns.
    bool find_buffer(Link<F>& link, Buffer& buffer, typename SendQueue<F>::Held& held) {
        RailPools& pools = core_.pools(link);
        const bool small = buffer.length <= RailPools::small_size;
        Time& last_lease = small ? pools.last_small_lease : pools.last_large_lease;
        held.buffer = Lease(small ? pools.small : pools.large);
        if (held.buffer) {
            last_lease = core_.now;
            buffer = {held.buffer.data(), buffer.length, held.buffer.registration()};
            return true;
        }
        // Sends to peers that compute, with their queues full, can hold a whole list for hours. A link
        // that has no part in that gets a buffer of its own.
        if (core_.now - last_lease > 2 * tick_period && !link.queue.awaits_completion()) {
            held.pin = core_.memory.allocate(buffer.length, Access::local_read, link.route.local);
        }
        if (held.pin) {
            buffer = {held.pin.registration().base, buffer.length, &held.pin.registration()};
        }
        return bool(held.pin);
    }

    /// Every record carries our latest credits.
    [[gnu::always_inline]] static wire::Header stamp(Session<F>& s, Link<F>& link, wire::Kind kind,
                                                     std::uint8_t tag, std::uint64_t sequence,
                                                     std::size_t size) {
        s.reported = s.released;
        link.reposted_reported = link.reposted;
        return {static_cast<std::uint32_t>(sequence),
                static_cast<std::uint32_t>(s.released.sequence),
                static_cast<std::uint32_t>(link.reposted),
                static_cast<std::uint16_t>(size),
                kind,
                tag};
    }

    /// Gives the record the next number and sends it, or does nothing. `post_appended` must follow.
    bool emit(Session<F>& s, wire::Kind kind, std::uint8_t tag, const Payload& payload, Urgency urgency) {
        if (s.link == nullptr || s.replaying()) {
            return false;
        }
        Link<F>& link = *s.link;
        const bool suits_ring = link.out && payload.size() <= link.out->writer.max_payload();
        if (suits_ring && append_to_ring(link, kind, tag, payload, urgency)) {
            core_.counters.ring_sends += kind == wire::Kind::message ? 1 : 0;
        } else if ((!suits_ring || urgency == Urgency::control) &&
                   send_and_retain(link, kind, tag, payload, urgency)) {
            core_.counters.queue_sends += kind == wire::Kind::message ? 1 : 0;
        } else {
            return false;
        }
        ++s.next_sequence;
        if (kind == wire::Kind::link_lost) {
            --s.losses_untold;
            s.losses_told = s.next_sequence;
        }
        return true;
    }

    bool append_to_ring(Link<F>& link, wire::Kind kind, std::uint8_t tag, const Payload& payload,
                        Urgency urgency) {
        Session<F>& s = link.session;
        OutRing<F>& ring = *link.out;
        if (!ring.writer.has_room(payload.size())) {
            ring.writer.reclaim(s.acked);
        }
        // One write covers a run of records, up to the ring's end.
        const std::uint32_t tail = ring.writer.tail();
        if (tail <= ring.unposted.offset ||
            tail - ring.unposted.offset + RingLayout::extent(payload.size()) > link.traits.max_transfer) {
            post_appended(s);
        }
        if (!ring.writer.has_room(payload.size()) ||
            (ring.unposted.length == 0 && !link.queue.has_room(urgency))) {
            return false;
        }
        const wire::Header header = stamp(s, link, kind, tag, s.next_sequence, payload.size());
        const auto run = ring.writer.append(header, s.next_sequence, payload);
        const std::uint32_t start = ring.unposted.length == 0 ? run.offset : ring.unposted.offset;
        ring.unposted = {start, run.offset + run.length - start};
        trace(link, "ring", header);
        return true;
    }

    bool send_and_retain(Link<F>& link, wire::Kind kind, std::uint8_t tag, const Payload& payload,
                         Urgency urgency) {
        Session<F>& s = link.session;
        drop_acknowledged(s);
        // Credits return even while the peer waits for a record on a slower link; acknowledgements do not.
        if ((urgency == Urgency::data && s.retained.size() > 4 * std::size_t{link.window}) ||
            !post_to_queue(link, kind, tag, s.next_sequence, payload, urgency)) {
            return false;
        }
        s.retained.emplace_back(kind, tag, s.next_sequence, payload, &core_.heap);
        core_.watch(s);
        return true;
    }

    void post_appended(Session<F>& s) {
        if (s.link == nullptr || !s.link->out) {
            return;
        }
        OutRing<F>& ring = *s.link->out;
        const auto run = std::exchange(ring.unposted, {});
        if (run.length != 0 && ring.registration != nullptr) {
            s.link->queue.write(source_of(ring, run), ring.address + run.offset, ring.target);
        }
    }

    static Buffer source_of(const OutRing<F>& ring, RingWriter::Run run) {
        return {ring.writer.base() + run.offset, run.length, ring.registration};
    }

    static void drop_acknowledged(Session<F>& s) {
        while (!s.retained.empty() && s.retained.front().sequence < s.acked) {
            if (s.replay == s.retained.begin()) {
                ++s.replay;
            }
            s.retained.pop_front();
        }
    }

    void hold_back(Session<F>& s) {
        s.express = nullptr;
        core_.wake(s);
    }

    void trace(const Link<F>& link, const char* path, const wire::Header& header) const {
        if (core_.tracing) [[unlikely]] {
            core_.trace(Verbosity::records, link.session, "sent by {}: {}", path, describe(header));
        }
    }

    Core<F>& core_;
    Completions<F>& completions_;
    Streak streak_;
};

} // namespace ibring
