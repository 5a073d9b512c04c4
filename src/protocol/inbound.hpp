// Merges a peer's rings and receive queues into one sequence, and acts on each record exactly once.
//
// A callback may re-enter, and may close any link. So all state advances before it, and links and rings
// are only freed when no pass is under way.
#pragma once

#include "protocol/connections.hpp"
#include "protocol/core.hpp"
#include "protocol/trace.hpp"

namespace ibring {

template <Fabric F>
class Inbound {
public:
    /// Records taken from one source in one pass.
    static constexpr std::size_t batch = 16;

    Inbound(Core<F>& core, DataPaths<F>& paths, Connections<F>& connections)
        : core_(core), paths_(paths), connections_(connections) {}

    [[gnu::always_inline]] std::size_t poll_rings() {
        std::size_t count = 0;
        const auto& polled = paths_.rings.polled();
        // By index, since callbacks change the list. From the end, so that its size is read once.
        for (std::size_t i = polled.size(); i != 0;) {
            Link<F>& link = *polled[--i];
            if (has_next(link)) {
                count += drain_ring(link);
                i = std::min(i, polled.size());
            }
        }
        return count;
    }

    std::size_t take_arrivals() {
        std::size_t count = 0;
        for (; count < 4 * batch && paths_.completions.has_arrivals(); ++count) {
            take_arrival(paths_.completions.next_arrival());
        }
        return count;
    }

    std::size_t deliver_early(Session<F>& s) {
        std::size_t count = 0;
        for (; count < batch && !s.early.empty() && s.early.begin()->first <= s.received.sequence; ++count) {
            const auto node = s.early.extract(s.early.begin());
            const StoredRecord& record = node.mapped();
            if (record.sequence == s.received.sequence) {
                accept(s, record.kind, record.tag, record.bytes, record.path);
            } else {
                ++core_.counters.duplicate_records;
            }
        }
        if (count != 0 && s.link != nullptr) {
            paths_.chores.report(*s.link);
        }
        if (s.state != Session<F>::State::alive && count == 0 && paths_.completions.drained()) {
            s.early.clear(); // The gap before them will never be filled.
        }
        return count;
    }

private:
    /// Further ahead than any ring or window allows.
    static constexpr std::uint64_t farthest_early = 1U << 18;

    static bool has_next(const Link<F>& link) {
        return link.in->reader.next_sequence() == static_cast<std::uint32_t>(link.session.received.sequence);
    }

    [[gnu::always_inline]] std::size_t drain_ring(Link<F>& link) {
        Session<F>& s = link.session;
        std::size_t count = 0;
        do {
            const wire::Header* header = link.in->reader.take(s.received.sequence, s.received.ring_bytes);
            if (header == nullptr) [[unlikely]] {
                break;
            }
            ++count;
            link.in->latest = *header;
            if (core_.tracing) [[unlikely]] {
                trace(s, "ring", *header);
            }
            accept(s, header->kind, header->tag, RingReader::payload_of(*header), Path::ring);
        } while (link.in && has_next(link) && count < batch);
        if (s.released.ring_bytes - s.reported.ring_bytes >= link.report_after) [[unlikely]] {
            paths_.chores.report(link);
        }
        return count;
    }

    [[gnu::cold, gnu::noinline]] void trace(Session<F>& s, const char* path,
                                            const wire::Header& header) const {
        core_.trace(Verbosity::records, s, "received by {}: {}", path, describe(header));
    }

    /// The next record in sequence. Its space is not acknowledged while any callback may still read it.
    [[gnu::always_inline]] void accept(Session<F>& s, wire::Kind kind, std::uint8_t tag, Bytes payload,
                                       Path path) {
        ++s.received.sequence;
        if (kind != wire::Kind::message) [[unlikely]] {
            act(s, kind, payload);
        } else if (!core_.leaving) [[likely]] {
            ++(path == Path::ring ? core_.counters.ring_receives : core_.counters.queue_receives);
            ++s.deliveries;
            core_.receiver.deliver(core_.receiver.context, s.peer, tag, payload);
            --s.deliveries;
        }
        if (s.deliveries == 0) [[likely]] {
            s.released = s.received;
        } else {
            defer_ack(s);
        }
    }

    [[gnu::noinline]] void defer_ack(Session<F>& s) {
        s.ack_deferred = true;
        core_.wake(s);
    }

    void take_arrival(const typename Completions<F>::Arrival& arrival) {
        const Completion& completion = arrival.completion;
        Link<F>* link = core_.find_link(completion.link);
        if (link == nullptr) {
            connections_.handle_events();
            link = core_.find_link(completion.link);
        }
        if (link == nullptr) {
            paths_.completions.repost(arrival, nullptr);
            return;
        }
        if (completion.status != WorkStatus::ok) {
            core_.report_fault(*link, Completions<F>::fault_of(completion));
            paths_.completions.repost(arrival, link);
            return;
        }
        if (!std::exchange(link->heard, true) && !link->hello_sent) {
            core_.schedule(*link, send_hello);
        }
        const bool is_greeting = completion.length == 0;
        if (!is_greeting) {
            take_record(*link, {arrival.fragment()->data, completion.length});
        }
        // Only a buffer that is back in the queue may become a credit.
        paths_.completions.repost(arrival, link);
        link->reposted += is_greeting || link->fault ? 0 : 1;
        if (2 * (link->reposted - link->reposted_reported) >= std::max(link->own_window, 2U)) {
            paths_.chores.report(*link);
        }
        core_.watch(link->session);
    }

    void take_record(Link<F>& link, Bytes bytes) {
        Session<F>& s = link.session;
        const auto header = wire::take<wire::Header>(bytes);
        if (!header || header->length != bytes.size() || bytes.size() > core_.settings.eager_limit) {
            reject(s, "truncated or oversized");
            return;
        }
        link.note(*header);
        if (core_.tracing) [[unlikely]] {
            trace(s, "queue", *header);
        }
        if (!wire::is_numbered(header->kind)) {
            if (!link.closed && !link.fault && !act_on_link(link, header->kind, bytes)) {
                reject(s, name_of(header->kind));
            }
            return;
        }
        if (header->kind == wire::Kind::message && link.peer_hello) {
            paths_.rings.count_bid(link);
        }
        const std::uint64_t sequence = wire::widen(header->sequence, s.received.sequence);
        const auto ahead = static_cast<std::int64_t>(sequence - s.received.sequence);
        if (ahead == 0) {
            accept(s, header->kind, header->tag, bytes, Path::queue);
        } else if (ahead < 0) {
            ++core_.counters.duplicate_records;
        } else if (static_cast<std::uint64_t>(ahead) < farthest_early) {
            core_.keep_early(s, sequence, {*header, bytes}, Path::queue);
        } else {
            reject(s, "misnumbered");
        }
    }

    bool act_on_link(Link<F>& link, wire::Kind kind, Bytes payload) {
        if (link.peer_hello.has_value() == (kind == wire::Kind::hello)) {
            return false;
        }
        switch (kind) {
        case wire::Kind::hello:
            return on_hello(link, payload);
        case wire::Kind::ring_offer:
            return paths_.rings.on_offer(link, payload);
        case wire::Kind::ring_recall:
            paths_.rings.give_back(link);
            return true;
        case wire::Kind::ring_return:
            return paths_.rings.on_return(link, payload);
        default:
            return false;
        }
    }

    bool on_hello(Link<F>& link, Bytes payload) {
        const auto hello = wire::take<wire::Hello>(payload);
        if (!hello || hello->receive_window == 0 || hello->receive_window > wire::max_receive_window ||
            (hello->ring_size != 0 && hello->ring_size < wire::min_ring_size) ||
            hello->ring_size % RingLayout::line != 0) {
            return false;
        }
        auto target = core_.fabric.import_key(link.queue.wire(), payload);
        if (!target) {
            return core_.excuse_key(link, payload);
        }
        link.peer_hello = hello;
        link.peer_mailbox = std::move(*target);
        link.window = hello->receive_window;
        paths_.chores.run(link);
        connections_.choose_link(link.session);
        return true;
    }

    [[gnu::noinline]] void act(Session<F>& s, wire::Kind kind, Bytes payload) {
        // The requests of a peer that is gone, and the answers to ours, no longer matter.
        if (s.state == Session<F>::State::alive && !dispatch(s, kind, payload)) {
            reject(s, name_of(kind));
        }
    }

    bool dispatch(Session<F>& s, wire::Kind kind, Bytes payload) {
        switch (kind) {
        case wire::Kind::chunk_request:
        case wire::Kind::copy_request:
            return paths_.offers.on_request(s, kind, payload);
        case wire::Kind::chunk_release:
            return paths_.offers.on_release(s, payload);
        case wire::Kind::put_data:
            return paths_.offers.on_put_data(s, payload);
        case wire::Kind::chunk_grant:
        case wire::Kind::copy_data:
            return paths_.transfers.on_answer(s, kind, payload);
        case wire::Kind::atomic_request:
            return paths_.atomics.on_request(s, payload);
        case wire::Kind::reply: {
            const auto reply = wire::take<wire::Reply>(payload);
            return reply && (paths_.transfers.on_reply(s, *reply) || paths_.atomics.on_reply(s, *reply));
        }
        case wire::Kind::link_lost: {
            const auto lost = wire::take<wire::LinkLost>(payload);
            if (lost) {
                connections_.on_link_lost(s, lost->name);
                if (s.link != nullptr) {
                    core_.schedule(*s.link, send_report); // The peer's puts wait for the acknowledgement.
                }
            }
            return lost.has_value();
        }
        default:
            return false;
        }
    }

    void reject(Session<F>& s, std::string_view what) {
        connections_.give_up(s, s.link != nullptr ? s.link->route : Route{},
                             fmt::format("it sent a malformed record ({})", what), report_a_defect);
    }

    Core<F>& core_;
    DataPaths<F>& paths_;
    Connections<F>& connections_;
};

} // namespace ibring
