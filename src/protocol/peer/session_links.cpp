// A session's links: opening them, choosing among them, and losing or closing them.
#include "protocol/peer/session.hpp"

#include <algorithm>

namespace ibring {
namespace {

using wire::Kind;
using wire::Lane;

/// How long a link that the peer wants to close may go on serving what is under way.
constexpr Time grace_before_close = std::chrono::milliseconds(100);
/// Once both ends have drained, only acknowledgements are left, and the last of them can always be lost.
constexpr Time linger_after_close = std::chrono::milliseconds(10);
constexpr unsigned most_price_doublings = 10;

} // namespace

LinkBudget::Need Session::link_need() const {
    if (claims_[static_cast<std::size_t>(Claim::On::link)] != 0 || replay_needs_link_) {
        return LinkBudget::Need::required;
    }
    if (!datagrams_ || datagrams_->is_silent()) {
        return depends_on_peer() ? LinkBudget::Need::required : LinkBudget::Need::none;
    }
    const bool earned = datagrams_->records_sent() - datagrams_spent_ >
                        context_.settings.link_threshold
                            << std::min(times_crowded_out_, most_price_doublings);
    return (earned && !leaving_) || (outage_ && depends_on_peer()) ? LinkBudget::Need::faster
                                                                   : LinkBudget::Need::none;
}

[[gnu::noinline]] void Session::connect() {
    if (!is_alive() || learn() == nullptr) {
        return;
    }
    datagrams();
    const LinkBudget::Need need = link_need();
    // A link that is closing must go first, since its route may be the only one.
    wait_for(routes_.connect(need, !links_.empty()));
    if (need == LinkBudget::Need::faster && links_.empty() && !routes_.is_connecting()) {
        datagrams_spent_ = datagrams_->records_sent(); // There was no room. It may earn another try.
    }
}

void Session::want_all_routes() {
    if (!routes_.wants_all()) {
        routes_.want_all();
        connect();
    }
}

void Session::on_connected(const Event& event) {
    const auto stale =
        std::ranges::find_if(links_, [&](Link* link) { return same_ports(link->route(), event.route); });
    if (stale != links_.end()) {
        lose(**stale, (*stale)->fault().value_or(LinkFault{.cause = "the peer replaced the link"}), true);
    }
    if (!is_alive()) {
        services_.rails.refuse(event);
        return;
    }
    LinkFault shortage;
    Link* const link = services_.rails.open(peer_, event, shortage);
    if (link == nullptr) {
        note_shortage(event.route, shortage);
        return;
    }
    ++counters_.connections;
    counters_.links_peak = std::max<std::uint64_t>(counters_.links_peak, ++counters_.links);
    links_.push_back(link);
    link_watches_.emplace_back();
    const PeerCard* card = learn();
    routes_.note_connected(event.route);
    last_attempt_ = LastAttempt::none;
    if (event.traits.degraded) {
        routes_.want_all();
    }
    const bool may_speak = card != nullptr && card->terms.has(wire::Card::shared_receives);
    link->introduce(may_speak ? std::optional<std::uint32_t>(card->terms.receive_window) : std::nullopt);
    wake();
    watch();
    context_.trace(Verbosity::connections, peer_,
                   "connected on {} to its rail {}: inline {}, largest transfer {}, {} placement",
                   context_.fabric.rail_name(event.route.local), event.route.remote, event.traits.max_inline,
                   event.traits.max_transfer, event.traits.places_in_order ? "ordered" : "unordered");
}

void Session::on_connect_failed(const Event& event) {
    context_.trace(Verbosity::connections, peer_, "no connection on {}: {}",
                   context_.fabric.rail_name(event.route.local), event.cause);
    note_refusal(event);
}

/// This rank could not equip a new link. Another may do, or the shortage may pass, so it is an outage.
void Session::note_shortage(Route route, const LinkFault& shortage) {
    // Only the peer may be waiting for the link, and it cannot know the cause.
    if (context_.capabilities.reconnects && services_.directory.is_first_shortage()) {
        services_.directory.warn(
            peer_, route.remote,
            [shortage, rail = context_.fabric.rail_name(route.local)](const std::string& peer) {
                return Error(rail, fmt::format("a link to {} was closed again: {}", peer, shortage.cause),
                             shortage.remedy);
            });
    }
    services_.budget.note_demand(LinkBudget::Need::faster);
    note_refusal({.route = route, .cause = shortage.cause, .remedy = shortage.remedy});
}

void Session::note_refusal(const Event& event) {
    routes_.note_refused(event.route, event.peer_answers);
    if (!is_alive()) {
        return;
    }
    wake();
    watch();
    if (!links_.empty()) {
        return;
    }
    times_crowded_out_ += event.peer_answers ? 1 : 0;
    last_attempt_ = event.peer_answers ? LastAttempt::answered : LastAttempt::failed;
    if (event.final || !context_.capabilities.reconnects) {
        give_up(event.route, event.cause, event.remedy.empty() ? check_the_path : event.remedy);
    } else if (!event.peer_answers && (!outage_ || !outage_->lost_link)) {
        outage_ = Outage{event.route,
                         event.cause,
                         event.remedy,
                         false,
                         outage_ ? outage_->began : context_.fabric.now(),
                         outage_ ? outage_->wasted : Time{}};
    } else if (!event.peer_answers && !event.remedy.empty()) {
        outage_->remedy = event.remedy;
    }
}

/// Records take the nearest link whose path is sound.
void Session::choose_carrier() {
    const auto rank = [](const Link* link) {
        return std::tuple(link->traits().degraded, link->route().local, link->route().remote);
    };
    Link* best = nullptr;
    for (Link* link : links_) {
        if (link->state() == Link::State::open && (best == nullptr || rank(link) < rank(best))) {
            best = link;
        }
    }
    if (best != carrier_) {
        if (carrier_ != nullptr) {
            return_ring(*carrier_);
        }
        carrier_ = best;
        wake();
    }
    express_ = express_link();
}

/// Moves one link on through its states.
void Session::tend(Link& link) {
    if (link.fault()) {
        services_.rails.touch(link);
        return;
    }
    if (link.is_ring_unwanted()) {
        return_ring(link);
    }
    const std::optional<Time> asked = watch_of(link).close_asked;
    if (asked && link.state() == Link::State::open &&
        (!is_busy() || context_.fabric.now() - *asked >= grace_before_close)) {
        return_ring(link);
        link.begin_draining();
    }
    if (link.has_something_to_say()) {
        speak_on(link);
    }
    const std::optional<Time> peer_closed = watch_of(link).peer_closed;
    if (link.has_finished_closing() || (peer_closed && link.state() == Link::State::closing &&
                                        context_.fabric.now() - *peer_closed >= linger_after_close)) {
        close_by_agreement(link);
    } else if ((link.state() == Link::State::open) != (&link == carrier_)) {
        choose_carrier();
    }
}

void Session::return_ring(Link& link) {
    if (link.out_ring() != nullptr) {
        link.return_ring(
            stream_.out(Lane::messages).landed(),
            [&](std::uint64_t sequence, const RecordView& record) { stream_.retain(sequence, record); });
        express_ = express_link();
        wake();
    }
}

/// Nothing more can land in the link's incoming ring. Keeps the records that did, and returns their end.
std::uint64_t Session::dismantle_ring(Link& link) {
    closed_rings_.push_back(
        link.dismantle_in_ring(next_message(), [&](std::uint64_t sequence, const RecordView& record) {
            if (record.header.kind < Kind::chunk_request) {
                stream_.keep(static_cast<std::uint32_t>(sequence), record, Path::ring);
            }
        }));
    expect_follow_up();
    ack_wanted_ = true;
    if (stream_.in(Lane::messages).has_next_kept()) {
        services_.scheduler.note_deliverable(*this);
    }
    wake();
    return closed_rings_.back()->end_sequence();
}

void Session::grant_ring(Link& link, Pin memory, std::uint32_t size) {
    link.grant_ring(std::move(memory), size);
    follow_up_after_ = std::min<std::uint64_t>(follow_up_after_, size / 4);
    wake();
}

void Session::accept_ring(Link& link, OutRing ring) {
    assert(&link == carrier_);
    link.accept_ring(std::move(ring));
    express_ = express_link();
}

bool Session::take_link_record(Link& link, Kind kind, Bytes payload) {
    if (link.peer_hello().has_value() == (kind == Kind::hello)) {
        return false;
    }
    switch (kind) {
    case Kind::hello:
        if (!link.take_hello(payload)) {
            return false;
        }
        if (link.peer_hello()) {
            stream_.set_peer_window(link.peer_hello()->stream_window);
        }
        return true;
    case Kind::ring_offer:
        return true; // The engine decides.
    case Kind::ring_recall:
        return_ring(link);
        return true;
    case Kind::ring_return: {
        const auto body = wire::take<wire::RingReturn>(payload);
        return body && link.in_ring() != nullptr && dismantle_ring(link) == body->end_sequence;
    }
    case Kind::close_request:
        watch_of(link).close_asked = watch_of(link).close_asked.value_or(context_.fabric.now());
        return context_.capabilities.reconnects;
    case Kind::close:
        if (link.state() == Link::State::opening || !context_.capabilities.reconnects) {
            return false;
        }
        if (link.state() == Link::State::open) {
            return_ring(link);
            link.begin_draining();
            choose_carrier();
        }
        link.take_close();
        watch_of(link).peer_closed = context_.fabric.now();
        services_.scheduler.set_timer(*this, context_.fabric.now() + linger_after_close);
        return true;
    case Kind::close_ack:
        link.take_close_ack();
        return link.state() == Link::State::closing;
    default:
        return false;
    }
}

void Session::on_link_news(Link& link) {
    if (link.fault()) [[unlikely]] {
        on_link_fault(link);
    } else if (is_busy() || link.has_something_to_say() || link.state() != Link::State::open) {
        wake();
    }
}

[[gnu::noinline]] void Session::on_link_fault(Link& link) {
    services_.rails.poll_until_empty(link.route().local); // The real cause may be there.
    poll_reports();
    // The news that a finalizing peer has gone can pass the completions of its last records.
    if (std::ranges::any_of(links_, &Link::awaits_records_before_goodbye)) {
        const Time now = context_.fabric.now();
        std::optional<Time>& failed = watch_of(link).failed;
        failed = failed.value_or(now);
        if (now - *failed < linger_after_close) {
            wake(); // To look again.
            return;
        }
    }
    lose(link, *link.fault(), true);
}

// Our end must be closed before the record that brought this is acknowledged.
void Session::on_link_lost(std::uint64_t name) {
    const auto link = std::ranges::find(links_, name, [](const Link* l) { return l->traits().name; });
    if (link != links_.end()) {
        lose(**link, {.cause = "the peer's end of the link failed"}, false);
    }
    ack_wanted_ = true; // The peer's puts are waiting for it.
    wake();
}

void Session::lose(Link& link, LinkFault fault, bool tell_peer) {
    poll_reports();
    // A peer that has heard our goodbye closes without saying its own.
    if (peer_is_leaving_ || link.has_said_goodbye()) {
        end(State::left);
        return;
    }
    const bool is_final = fault.kind == LinkFault::Kind::final;
    if (!is_final &&
        (link.state() == Link::State::closing || (link.has_requested_close() && !depends_on_peer()))) {
        close_by_agreement(link);
        return;
    }
    const Route route = link.route();
    context_.trace(Verbosity::connections, peer_, "lost the link on {}: {}",
                   context_.fabric.rail_name(route.local), fault.cause);
    ++counters_.link_failures;
    if (is_final || (!context_.capabilities.reconnects && depends_on_peer())) {
        give_up(route, fault.cause, is_final ? fault.remedy : check_the_path);
        return;
    }
    if (!context_.capabilities.reconnects) {
        end(State::vanished);
        outage_ = Outage{route, std::move(fault.cause)};
        return;
    }

    close(link);
    const Time now = context_.fabric.now();
    const Time lasted = now - link.opened();
    // An iWARP link that brought no hello was more likely replaced than broken.
    const bool worth_a_warning = link.peer_hello() || !link.traits().initiator_speaks_first;
    if (!outage_ || (worth_a_warning && !outage_->lost_link)) {
        outage_ = Outage{
            route, std::move(fault.cause), {}, worth_a_warning, now, outage_ ? outage_->wasted : Time{}};
    } else if (link.opened() >= outage_->began && links_.empty()) {
        // Links that open and then carry nothing must not keep a job waiting for ever.
        outage_->wasted += std::clamp<Time>(lasted, tick_period, std::chrono::seconds(5));
    }
    routes_.note_lost(route, lasted);
    if (tell_peer) {
        const wire::LinkLost notice{link.traits().name};
        outbox_.push_control(Kind::link_lost, {wire::bytes_of(notice)});
        losses_told_ = stream_.out(Lane::control).next() + outbox_.control().size();
    }
}

void Session::close_by_agreement(Link& link) {
    ++times_crowded_out_;
    context_.trace(Verbosity::connections, peer_, "closed the link on {}, to make room",
                   context_.fabric.rail_name(link.route().local));
    ++counters_.links_closed;
    close(link);
    routes_.note_closed(link.route());
    routes_.want_one();
    if (datagrams_) {
        datagrams_spent_ = datagrams_->records_sent();
    }
}

/// The link lives on until the next `serve`.
void Session::close(Link& link) {
    return_ring(link);
    const auto place = std::ranges::find(links_, &link);
    link_watches_.erase(link_watches_.begin() + (place - links_.begin()));
    links_.erase(place);
    closed_links_.push_back(services_.rails.close(link));
    --counters_.links;
    if (link.in_ring() != nullptr) {
        dismantle_ring(link);
    }
    // Whatever has not landed may have been on this link, and so may our own acknowledgements.
    stream_.rewind();
    replay_is_repair_ = true;
    ack_wanted_ = true;
    expect_follow_up();
    choose_carrier();
    wake();
    watch();
}

Session::LinkWatch& Session::watch_of(const Link& link) {
    return link_watches_[static_cast<std::size_t>(std::ranges::find(links_, &link) - links_.begin())];
}

bool Session::admit() {
    if (ending_ == State::vanished) {
        ending_.reset();
        const Outage loss = outage_.value_or(Outage{.cause = "it has ended without finalizing"});
        give_up(loss.route, loss.cause, check_the_path);
    }
    learn(); // The progress thread cannot, and may need the card for a failover.
    return is_alive();
}

void Session::abandon() {
    if (is_alive() || ending_ == State::vanished) {
        end(State::failed);
    }
}

[[gnu::noinline]] void Session::give_up(Route route, const std::string& cause, const std::string& remedy) {
    if (!is_alive()) {
        return;
    }
    ++counters_.peer_failures;
    services_.directory.report_failure(
        peer_, route.remote,
        [cause, remedy, rail = context_.fabric.rail_name(route.local)](const std::string& peer) {
            return Error(rail, fmt::format("cannot reach {}: {}", peer, cause), remedy);
        });
    end(State::failed);
}

/// Closes the links and finishes every message. Records that have arrived are still delivered.
void Session::end(State how) {
    ending_ = how;
    while (!links_.empty()) {
        close(*links_.back());
    }
    // A peer that has left did not want what it never received.
    outbox_.discard(services_.finished, how == State::left ? Status::ok : Status::peer_failed);
    stream_.discard_outgoing();
    routes_.cancel();
    outage_.reset();
    owed_datagrams_ &= owes_goodbye_ack;
    wake();
    watch();
    context_.trace(Verbosity::connections, peer_, "{}", how == State::left ? "has left" : "is given up");
}

} // namespace ibring
