// What comes in: the fabric's events, completions, and records, each passed to the part that owns its
// subject.
#include "engine/engine.hpp"
#include "wire/trace.hpp"

namespace ibring {

using wire::Kind;

namespace {

struct Datagram {
    PeerId sender;
    Bytes record;
};

/// One that cannot be read is dropped: no connection vouches for who sent it.
std::optional<Datagram> read_datagram(const Arrival& arrival) {
    Bytes bytes = arrival.bytes();
    if (arrival.completion.status != WorkStatus::ok ||
        bytes.size() < datagram_prefix + sizeof(wire::DatagramHeader)) {
        return std::nullopt;
    }
    bytes = bytes.subspan(datagram_prefix);
    const PeerId sender = *wire::take<PeerId>(bytes);
    return Datagram{sender, bytes};
}

/// Leaves the payload in `bytes`. Empty if the record is truncated or oversized.
std::optional<wire::QueueHeader> take_header(Bytes& bytes, const Settings& settings) {
    const auto header = wire::take<wire::QueueHeader>(bytes);
    const bool fits = header && header->header.length == bytes.size() &&
                      bytes.size() <= wire::longest_payload(settings.eager_limit);
    return fits ? header : std::nullopt;
}

} // namespace

[[gnu::always_inline]] inline void Engine::deliver_record(Session& session, Kind kind, std::uint8_t tag,
                                                          Bytes payload, Path path) {
    session.begin_delivery();
    if (kind == plain_kind_) [[likely]] {
        call_receiver(session, tag, payload, path, receiver_);
    } else {
        deliver_specially(session, kind, tag, payload, path);
    }
    session.end_delivery();
}

[[gnu::hot]] std::size_t Engine::drain_rest(Session& session, InRing& ring, std::size_t most) {
    std::size_t count = 0;
    for (; count < most && !ring.is_dismantled() && ring.may_hold(session.next_message()); ++count) {
        const wire::Header* header = session.take_from(ring);
        if (header == nullptr) {
            break;
        }
        deliver_record(session, header->kind, header->tag, RingReader::payload_of(*header), Path::ring);
    }
    session.after_ring_deliveries();
    return count;
}

std::size_t Engine::deliver_first_with(std::uint8_t tag) {
    const auto is_wanted = [&](const auto* record) {
        return record != nullptr && record->kind == Kind::message && record->tag == tag;
    };
    if (scheduler_.has_deliverable()) {
        const Stream& stream = ActivePeer::of(scheduler_.first_deliverable()).stream();
        if (is_wanted(stream.in(wire::Lane::messages).next_kept())) {
            return deliver_kept(1);
        }
    }
    if (!messages_.empty() && is_wanted(&messages_.front().record.header)) {
        return deliver_arrivals(1);
    }
    RingTable& rings = rails_.rings();
    for (std::size_t left = rings.per_pass(); left != 0; --left) {
        const RingTable::Polled& entry = rings.next_in_turn();
        if (is_wanted(entry.ring->peek(entry.session->next_message()))) {
            return drain_rest(*entry.session, *entry.ring, 1);
        }
    }
    return 0;
}

/// The program is probably waiting for this message, so its header and its buffer wait for the next pass.
[[gnu::noinline]] bool Engine::deliver_lone_datagram() {
    const Arrival& lone = *rails_.lone_arrival();
    auto datagram = lone.is_datagram() && !lone.is_delivered ? read_datagram(lone) : std::nullopt;
    const auto header = datagram ? take_header(datagram->record, context_.settings) : std::nullopt;
    if (!header || header->header.kind != Kind::message || plain_kind_ != Kind::message) {
        return false;
    }
    ActivePeer& peer = peers_.activate(peers_[datagram->sender]);
    // The way back must be known first, since the program may finalize next, and Open MPI can then not be
    // asked.
    if (!peer.uses_datagrams() ||
        header->header.sequence != static_cast<std::uint32_t>(peer.next_message())) {
        return false;
    }
    Arrival arrival = rails_.next_arrival();
    deliver_record(peer, Kind::message, header->header.tag, datagram->record, Path::queue);
    rails_.put_back_delivered(std::move(arrival));
    return true;
}

std::size_t Engine::handle_events() {
    std::size_t count = 0;
    for (; const auto event = context_.fabric.next_event(); ++count) {
        context_.memory.set_external(context_.fabric.own_pinned_bytes());
        handle(*event);
    }
    return count;
}

void Engine::handle(const Event& event) {
    const auto fail = [&](Link& link) {
        link.note_fault(
            {event.final ? LinkFault::Kind::final : LinkFault::Kind::path, event.cause, event.remedy});
        rails_.touch(link);
    };
    switch (event.kind) {
    case Event::Kind::connected:
        peers_.activate(peers_[event.peer]).on_connected(event);
        break;
    case Event::Kind::connect_failed:
        peers_.activate(peers_[event.peer]).on_connect_failed(event);
        break;
    case Event::Kind::link_failed:
        if (Link* link = rails_.find(event.link)) {
            fail(*link);
        }
        break;
    case Event::Kind::rail_down:
        rails_.set_down(event.route.local, true);
        for (const auto& [id, link] : rails_.links()) {
            if (link->route().local == event.route.local) {
                fail(*link);
            }
        }
        break;
    case Event::Kind::rail_up:
        rails_.set_down(event.route.local, false);
        for (ActivePeer& peer : peers_.active()) {
            peer.wake(); // It may have had no route.
        }
        break;
    case Event::Kind::memory_wanted:
        context_.memory.evict_cache();
        break;
    case Event::Kind::link_wanted:
        budget_.note_demand(LinkBudget::Need::required);
        break;
    }
}

std::size_t Engine::take_news() {
    std::size_t count = 0;
    for (; count < 4 * batch && rails_.has_arrivals(); ++count) {
        take_arrival(rails_.next_arrival());
    }
    for (EndedRequests& ended = rails_.ended_requests(); !ended.empty(); ++count) {
        ended.tell_next();
    }
    while (Link* link = rails_.next_touched()) {
        link->peer().session()->on_link_news(*link);
    }
    rails_.note_news_taken();
    return count;
}

[[gnu::noinline]] void Engine::take_arrival(Arrival arrival) {
    const Completion& completion = arrival.completion;
    const Bytes bytes = arrival.bytes();
    if (arrival.is_datagram()) {
        if (const auto datagram = read_datagram(arrival)) {
            take_record(peers_.activate(peers_[datagram->sender]), nullptr, arrival, datagram->record);
        }
        repost(std::move(arrival));
        return;
    }
    Peer* peer = rails_.peer_of(completion.link);
    if (peer == nullptr) {
        handle_events(); // A link's first record can be polled before the event that announces it is read.
        peer = rails_.peer_of(completion.link);
    }
    Link* link = rails_.find(completion.link);
    if (completion.status != WorkStatus::ok && link != nullptr) {
        link->note_fault(LinkFault::of(completion));
        rails_.touch(*link);
    } else if (completion.status == WorkStatus::ok && peer != nullptr) {
        if (link != nullptr && !link->has_heard()) {
            link->note_arrival();
            peer->session()->wake();
        }
        if (!bytes.empty()) { // Otherwise it is a greeting.
            take_record(peers_.activate(*peer), link, arrival, bytes);
        }
    }
    repost(std::move(arrival));
}

/// Takes the arrival's buffer if the record is a message.
void Engine::take_record(ActivePeer& peer, Link* link, Arrival& arrival, Bytes bytes) {
    const auto header = take_header(bytes, context_.settings);
    if (!header) {
        peer.reject("truncated or oversized");
        return;
    }
    const RecordView record{header->header, bytes};
    switch (peer.receive(link, arrival, *header, bytes)) {
    case Session::Next::deliver:
        if (link != nullptr) {
            rings_.count_bid(peer, *link);
        }
        messages_.push_back({std::move(arrival), &peer.peer(), record});
        break;
    case Session::Next::act:
        act_on_control(peer, record);
        break;
    case Session::Next::ring_offer:
        if (!rings_.on_offer(peer, *link, bytes)) {
            peer.reject(name_of(Kind::ring_offer));
        }
        break;
    case Session::Next::nothing:
        // The answer to a close must cover all that the link has brought.
        if (record.header.kind == Kind::close) {
            set_messages_aside();
        }
        break;
    }
}

void Engine::act_on_control(ActivePeer& peer, const RecordView& record) {
    const auto act = [&](Kind kind, Bytes payload) {
        // The requests of a peer that is gone, and the answers to ours, no longer matter.
        if (kind == Kind::link_lost) {
            // This one counts as taken only when the link is closed, since any record may carry that news.
            const bool is_sound = !peer.is_alive() || dispatch(peer, kind, payload);
            peer.begin_control();
            return is_sound;
        }
        peer.begin_control();
        return !peer.is_alive() || dispatch(peer, kind, payload);
    };
    if (!act(record.header.kind, record.payload)) {
        peer.reject(name_of(record.header.kind));
    }
    while (const auto kept = peer.take_kept(wire::Lane::control)) {
        if (!act(kept->kind, kept->payload())) {
            peer.reject(name_of(kept->kind));
        }
    }
    peer.after_control();
}

bool Engine::dispatch(ActivePeer& peer, Kind kind, Bytes payload) {
    switch (kind) {
    case Kind::chunk_request:
    case Kind::copy_request:
        return offers_.on_request(peer.reader, kind, payload);
    case Kind::chunk_release:
        return offers_.on_release(peer.reader, payload);
    case Kind::put_data:
        return offers_.on_put_data(peer, payload);
    case Kind::chunk_grant:
    case Kind::copy_data:
        return peer.transfers.on_answer(kind, payload);
    case Kind::atomic_request:
        return peer.atomics.on_request(
            payload, [&]() -> Atomics& { return peers_.activate(peers_[context_.self]).atomics; });
    case Kind::reply: {
        const auto reply = wire::take<wire::Reply>(payload);
        return reply && (peer.transfers.on_reply(*reply) || peer.atomics.on_reply(*reply));
    }
    case Kind::link_lost: {
        const auto lost = wire::take<wire::LinkLost>(payload);
        if (lost) {
            // An accepting end takes writes before it has heard that the link is open, and they raise no
            // event.
            context_.fabric.confirm(peer.peer().id, lost->name);
            handle_events();
            peer.on_link_lost(lost->name);
        }
        return lost.has_value();
    }
    default:
        return false;
    }
}

void Engine::repost(Arrival arrival) {
    const Link* link = rails_.repost(std::move(arrival));
    if (link != nullptr && link->owes_a_report()) {
        link->peer().session()->wake();
    }
}

/// Copies the messages that have arrived out of their receive buffers, which the peers' own records need.
void Engine::set_messages_aside() {
    for (; !messages_.empty(); messages_.pop_front()) {
        MessageArrival& message = messages_.front();
        peers_.activate(*message.from).keep_message(message.record);
        repost(std::move(message.arrival));
    }
}

[[gnu::noinline]] std::size_t Engine::deliver_arrivals(std::size_t most) {
    std::size_t count = 0;
    for (; count < most && !messages_.empty(); ++count) {
        MessageArrival message = std::move(messages_.front());
        messages_.pop_front();
        ActivePeer& peer = peers_.activate(*message.from);
        const wire::Header& header = message.record.header;
        if (header.sequence == static_cast<std::uint32_t>(peer.next_message())) {
            deliver_record(peer, header.kind, header.tag, message.record.payload, Path::queue);
            repost(std::move(message.arrival));
            peer.after_other_deliveries();
        } else {
            peer.keep_message(message.record);
            repost(std::move(message.arrival));
        }
    }
    return count;
}

[[gnu::noinline]] std::size_t Engine::deliver_kept(std::size_t most) {
    ActivePeer& peer = ActivePeer::of(*scheduler_.next_deliverable());
    std::size_t count = 0;
    for (; count < most; ++count) {
        const auto record = peer.take_kept(wire::Lane::messages);
        if (!record) {
            break;
        }
        deliver_record(peer, record->kind, record->tag, record->payload(), record->path);
    }
    peer.after_other_deliveries();
    return count + 1;
}

void Engine::deliver_specially(Session& session, Kind kind, std::uint8_t tag, Bytes payload, Path path) {
    if (path == Path::ring) {
        context_.trace(Verbosity::records, session.peer(), "received by ring: {} seq={} length={} tag={}",
                       name_of(kind), static_cast<std::uint32_t>(session.next_message() - 1), payload.size(),
                       tag);
    }
    if (leaving_) {
        return;
    }
    if (kind == Kind::message) {
        call_receiver(session, tag, payload, path, receiver_);
    } else if ((kind != Kind::message_part && kind != Kind::message_end) ||
               !session.reassembly().append(payload, context_.settings.eager_limit, spare_buffer_)) {
        session.reject(name_of(kind));
    } else if (kind == Kind::message_end) {
        Reassembly::Buffer whole = session.reassembly().take();
        call_receiver(session, tag, whole, path, receiver_);
        spare_buffer_ = std::move(whole);
    }
}

} // namespace ibring
