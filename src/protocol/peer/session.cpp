// A session's state, and what it sends.
#include "protocol/peer/session.hpp"

#include <algorithm>

namespace ibring {
namespace {

using wire::Kind;
using wire::Lane;

} // namespace

std::string_view name_of(Session::State state) {
    constexpr std::array names{"unconnected", "connecting", "connected", "recovering",
                               "left",        "vanished",   "failed"};
    return names.at(static_cast<std::size_t>(state));
}

Session::Claim::Claim(Session& session, On what) : count_(&session.claims_[static_cast<std::size_t>(what)]) {
    ++*count_;
    session.watch();
    if (session.carrier_ == nullptr) {
        session.connect();
    }
}

Session::Session(SessionServices& services, Peer& peer, const Dormant& from)
    : counters_(services.context.counters), peer_(peer),
      stream_(from.position, services.context.settings.receive_window, counters_), services_(services),
      context_(services.context), routes_(context_, services.rails, services.budget, peer),
      ending_(from.ending) {
    assert(peer_.session_ == nullptr);
    peer_.session_ = this;
    watch();
}

Session::~Session() {
    assert(!has_claims());
    services_.scheduler.cancel_waits(*this);
    peer_.session_ = nullptr;
}

Session::State Session::state() const {
    if (ending_) {
        return *ending_;
    }
    if (outage_) {
        return State::recovering;
    }
    if (carrier_ != nullptr) {
        return State::connected;
    }
    return links_.empty() && !routes_.is_connecting() ? State::unconnected : State::connecting;
}

bool Session::depends_on_peer() const {
    // Notices about links do not count: they matter only to a peer that is still there.
    const auto matters = [](const StoredRecord& record) { return record.kind != Kind::link_lost; };
    const Outbound& messages = stream_.out(Lane::messages);
    return has_claims() || outbox_.has_messages() || messages.landed() != messages.next() ||
           std::ranges::any_of(outbox_.control(), matters) ||
           std::ranges::any_of(stream_.out(Lane::control).retained(), matters);
}

bool Session::is_busy() const {
    return has_claims() || is_backlogged(Lane::messages) || is_backlogged(Lane::control);
}

bool Session::is_backlogged(Lane lane) const {
    return stream_.out(lane).is_replaying() ||
           (lane == Lane::messages ? outbox_.has_messages() : !outbox_.control().empty());
}

const PeerCard* Session::learn() {
    if (routes_.card() == nullptr) {
        auto card = services_.directory.card_of(peer_);
        if (card && routes_.learn(std::move(*card), links_)) {
            stream_.set_peer_window(routes_.card()->terms.receive_window);
        }
    }
    return routes_.card();
}

Channel* Session::channel() {
    return carrier_ != nullptr ? static_cast<Channel*>(carrier_) : datagrams();
}

DatagramChannel* Session::datagrams() {
    if (!datagrams_ && context_.capabilities.datagrams.size != 0) {
        const PeerCard* card = learn();
        const auto route =
            card != nullptr && card->terms.datagram_size != 0 ? routes_.usable() : std::nullopt;
        if (route) {
            datagrams_.emplace(context_, peer_, *card, *services_.rails.datagram_port(route->local), *route);
        }
    }
    return datagrams_ ? &*datagrams_ : nullptr;
}

Link* Session::express_link() const {
    const bool clear = carrier_ != nullptr && carrier_->has_express_ring() &&
                       !is_backlogged(Lane::messages) && !context_.traces_records();
    return clear ? carrier_ : nullptr;
}

/// Sends on the present channel. What blocks it may be over already, unseen.
template <typename Send>
Blocked Session::send_now(Send send) {
    Channel* const used = channel();
    if (used == nullptr) {
        return {Resource::link};
    }
    Blocked blocked = send(*used);
    if (blocked) {
        used->flush_ring();
        if (blocked.on == Resource::credits) {
            poll_reports();
        } else if (blocked.on != Resource::link) {
            services_.rails.poll(blocked.rail);
        }
        blocked = send(*used);
    }
    used->flush_ring();
    note_sent(*used);
    return blocked;
}

[[gnu::noinline]] void Session::note_sent(const Channel& used) {
    if (&used != carrier_) {
        datagrams_end_ = {stream_.out(Lane::messages).next(), stream_.out(Lane::control).next()};
        if (const auto deadline = datagrams_->deadline()) {
            services_.scheduler.set_timer(*this, *deadline);
        }
        connect();
    }
    watch();
}

// All that leads to the doorbell is inlined.
[[gnu::hot, gnu::flatten]] bool Session::try_straight(std::uint8_t tag, const Payload& payload) {
    const Outgoing record{Kind::message, payload, Urgency::data, tag};
    if (Link* const link = express_) {
        if (payload.size() > link->longest_ring_payload() || stream_.send_by_ring(*link, record)) {
            return false;
        }
        link->flush_ring();
        return true;
    }
    if (!uses_datagrams() || !is_alive() || is_backlogged(Lane::messages) ||
        stream_.send_to_queue(*datagrams_, record)) {
        return false;
    }
    ++counters_.datagram_sends;
    note_sent(*datagrams_);
    return true;
}

bool Session::try_send(std::uint8_t tag, const Payload& payload) {
    return try_straight(tag, payload) || try_any_channel(tag, payload);
}

[[gnu::noinline]] bool Session::try_any_channel(std::uint8_t tag, const Payload& payload) {
    const Channel* const used = is_alive() && !is_backlogged(Lane::messages) ? channel() : nullptr;
    if (used == nullptr || payload.size() > Stream::longest_payload(*used, Lane::messages)) {
        return false;
    }
    learn();
    const Outgoing record{Kind::message, payload, Urgency::data, tag};
    const bool sent = !send_now([&](Channel& by) { return stream_.send(by, record); });
    counters_.datagram_sends += sent && used != carrier_ ? 1 : 0;
    return sent;
}

bool Session::send(Message& message) {
    assert(is_alive());
    if (try_straight(message.tag, {message.parts[0], message.parts[1]})) {
        return true;
    }
    if (!is_backlogged(Lane::messages)) {
        const Blocked blocked = send_now([&](Channel& by) { return outbox_.send(stream_, by, message); });
        if (!blocked) {
            counters_.datagram_sends += carrier_ == nullptr ? 1 : 0;
            return true;
        }
        wait_for(blocked);
    }
    ++counters_.waited_sends;
    outbox_.push(message);
    express_ = nullptr;
    learn();
    watch();
    if (carrier_ == nullptr) {
        connect();
    }
    return false;
}

void Session::send_control(Kind kind, const Payload& payload) {
    if (!is_alive()) {
        return;
    }
    if (!is_backlogged(Lane::control)) {
        const Blocked blocked = send_now([&](Channel& by) { return stream_.send(by, {kind, payload}); });
        if (!blocked) {
            return;
        }
        wait_for(blocked);
    }
    outbox_.push_control(kind, payload);
    watch();
    if (carrier_ == nullptr) {
        connect();
    }
}

std::size_t Session::send_bulk(Kind kind, Bytes header, Bytes bytes) {
    if (!is_alive() || is_backlogged(Lane::control)) {
        return 0;
    }
    std::size_t length = 0;
    const Blocked blocked = send_now([&](Channel& by) {
        length = std::min(bytes.size(), (by.longest_payload() - header.size()) / 64 * 64);
        return stream_.send(by, {kind, {header, bytes.first(length)}, Urgency::data});
    });
    wait_for(blocked);
    return blocked ? 0 : length;
}

void Session::wait_for(Blocked resource) {
    if (resource.on >= Resource::completion_room) {
        services_.scheduler.wait_for(*this, resource);
    } else if (resource.on == Resource::credits && !links_.empty()) {
        services_.scheduler.await_report(*this);
    }
    // Anything else comes with an arrival, a completion or an event, and each of those wakes the session.
}

void Session::serve() {
    Scheduler::stop_awaiting_report(*this);
    if (!stream_.is_delivering()) {
        closed_links_.clear();
        closed_rings_.clear();
    }
    poll_reports();
    if (is_alive() && peer_is_leaving_ && !leaving_ &&
        std::ranges::none_of(links_, &Link::awaits_last_records)) {
        end(State::left);
    }
    // From the end, since a link may be closed.
    for (std::size_t i = links_.size(); i != 0; i = std::min(i, links_.size())) {
        tend(*links_[--i]);
    }
    replay_needs_link_ = false;
    for (const Lane lane : {Lane::control, Lane::messages}) {
        if (is_backlogged(lane)) {
            flush(lane);
        }
    }
    if (ack_wanted_) {
        acknowledge();
    }
    if (owed_datagrams_ != 0) {
        speak_by_datagram();
    }
    if (outage_) {
        end_outage_if_over();
    }
    if (carrier_ == nullptr || routes_.wants_all()) {
        connect();
    }
    express_ = express_link();
}

void Session::flush(Lane lane) {
    Channel* const used = channel();
    if (used == nullptr) {
        return;
    }
    Blocked blocked = stream_.replay(
        *used, lane, replay_is_repair_ ? counters_.replayed_records : counters_.datagrams_resent);
    replay_needs_link_ = replay_needs_link_ || blocked.on == Resource::link;
    if (!blocked) {
        const std::uint64_t queued_before = counters_.queue_sends;
        blocked = lane == Lane::control ? outbox_.flush_control(stream_, *used)
                                        : outbox_.flush_messages(stream_, *used, services_.finished);
        counters_.datagram_sends += used != carrier_ ? counters_.queue_sends - queued_before : 0;
    }
    used->flush_ring();
    note_sent(*used);
    wait_for(blocked);
}

void Session::speak_on(Link& link) {
    const Acks acks = stream_.acks();
    bool told = false;
    wait_for(link.speak(acks, told));
    if (told) {
        stream_.note_told(acks);
    }
}

void Session::speak_by_datagram() {
    const auto say = [&](OwedDatagram what, Kind kind, Bytes payload = {}) {
        if ((owed_datagrams_ & what) != 0 && send_unnumbered(kind, payload)) {
            owed_datagrams_ &= ~what;
        }
    };
    if ((owed_datagrams_ & owes_card) != 0) {
        const auto card = make_card(context_.settings, context_.capabilities, context_.fabric.address());
        // One that does not fit is left out, and the datagram only asks for an answer.
        say(owes_card, Kind::card, card.size() <= datagrams_->longest_payload() ? Bytes(card) : Bytes());
    }
    say(owes_goodbye, Kind::goodbye);
    say(owes_goodbye_ack, Kind::goodbye_ack);
}

/// False if it must be tried again. With no way to send it, it counts as lost.
bool Session::send_unnumbered(Kind kind, Bytes payload) {
    DatagramChannel* const used = datagrams();
    if (used == nullptr) {
        return true;
    }
    const Acks acks = stream_.acks();
    SentCopy unwanted;
    const Blocked blocked = used->send({kind, {payload}}, acks, unwanted);
    if (!blocked) {
        stream_.note_told(acks);
    }
    wait_for(blocked);
    return !blocked || blocked.on == Resource::link;
}

} // namespace ibring
