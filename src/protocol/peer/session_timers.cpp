// What in a session depends on time: late acknowledgements, lost datagrams, probes, the peer time-out, going
// dormant, and teardown.
#include "protocol/peer/session.hpp"

#include <algorithm>
#include <utility>

namespace ibring {
namespace {

using namespace std::chrono_literals;
using wire::Lane;

constexpr Time probe_period = 1s;
constexpr Time longest_period = 250ms;
/// Time in which this rank did not run was not spent trying to reach the peer, so a gap counts as this at
/// most.
constexpr Time longest_step = 500ms;
constexpr Time dormant_after = 1s;
constexpr Time goodbye_period = 10ms;

} // namespace

void Session::watch() {
    if (!watched_) {
        watched_ = true;
        last_active_ = last_visit_ = last_probe_ = context_.fabric.now();
        services_.scheduler.set_timer(*this, last_visit_ + tick_period);
    }
}

bool Session::on_timer(Time now) {
    ack_timer_set_ = false;
    poll_reports();
    const bool waiting = is_alive() && depends_on_peer();
    const std::uint64_t traffic = stream_.out(Lane::messages).next() + stream_.out(Lane::control).next() +
                                  next_message() + stream_.in(Lane::control).next();
    const std::uint64_t landed = stream_.out(Lane::messages).landed() + stream_.out(Lane::control).landed();
    if (traffic != seen_traffic_ || landed != seen_landed_) {
        last_active_ = now;
    }
    if (!waiting || landed != seen_landed_) {
        waiting_since_.reset();
    } else if (!waiting_since_) {
        waiting_since_ = last_visit_;
    }
    if (landed != seen_landed_ && datagrams_) {
        datagrams_->note_answer(); // It may have come by a link's mailbox.
    }
    seen_traffic_ = traffic;
    seen_landed_ = landed;

    if (is_alive()) {
        // The peer keeps a copy of each record until it hears.
        if (stream_.owes_ack()) {
            ack_wanted_ = true;
        }
        follow_datagrams(now, waiting);
        keep_alive(now);
        follow_outage(now, waiting);
        wake();
    }
    last_visit_ = now;

    const auto is_unproven = [](const Link* link) {
        return !link->traits().completes_remotely && link->queue().awaits_completion();
    };
    watched_ = is_alive() && (waiting || last_active_ == now || (outage_ && !links_.empty()) ||
                              is_closing_a_link() || std::ranges::any_of(links_, is_unproven));
    if (watched_) {
        Time next = now + std::clamp((now - last_active_) / 4, tick_period, longest_period);
        if (const auto attempt = routes_.next_attempt(!links_.empty()); attempt && *attempt > now) {
            next = std::min(next, *attempt);
        }
        services_.scheduler.set_timer(*this, next);
    }
    if (datagrams_ && datagrams_->deadline() && is_alive()) {
        services_.scheduler.set_timer(*this, *datagrams_->deadline());
    }
    if (watched_ || !can_sleep()) {
        return false;
    }
    if (now - last_active_ < dormant_after) {
        services_.scheduler.set_timer(*this, last_active_ + dormant_after);
        return false;
    }
    return true;
}

bool Session::is_closing_a_link() const {
    return std::ranges::any_of(link_watches_,
                               [](const LinkWatch& link) { return link.close_asked.has_value(); }) ||
           std::ranges::any_of(links_, [](const Link* link) {
               return link->has_requested_close() || link->state() > Link::State::open;
           });
}

bool Session::has_unlanded_datagrams() const {
    return stream_.out(Lane::messages).landed() < datagrams_end_[0] ||
           stream_.out(Lane::control).landed() < datagrams_end_[1];
}

void Session::follow_datagrams(Time now, bool waiting) {
    if (!datagrams_) {
        return;
    }
    const bool unlanded = has_unlanded_datagrams();
    // With no link to probe, a peer that is waited for must show by datagram that it is there.
    const bool needs_answer = unlanded || (waiting && carrier_ == nullptr);
    if (!needs_answer) {
        datagrams_->note_answer();
        return;
    }
    if (datagrams_->deadline() && now >= *datagrams_->deadline()) {
        datagrams_->note_timeout();
        if (unlanded) {
            stream_.rewind();
            replay_is_repair_ = outage_ && outage_->lost_link;
            express_ = express_link();
        }
        // A peer that is away from MPI cannot look our address up.
        if (carrier_ == nullptr) {
            owed_datagrams_ |= owes_card;
        }
        if (const auto route =
                datagrams_->timeouts() >= 3 ? routes_.usable(datagrams_->route()) : std::nullopt) {
            datagrams_->reroute(*services_.rails.datagram_port(route->local), *route);
        }
    }
    // A mere notice is not repeated for ever to a peer that has gone.
    if (waiting || !datagrams_->is_silent()) {
        datagrams_->await_answer();
    }
}

/// An idle connection never notices that its peer or its path has gone.
void Session::keep_alive(Time now) {
    if (now - last_probe_ < probe_period) {
        return;
    }
    last_probe_ = now;
    find_stuck_links();
    const bool has_waited = waiting_since_ && now - *waiting_since_ >= probe_period / 2;
    if (!(has_waited || is_closing_a_link()) || !context_.capabilities.reconnects) {
        return;
    }
    for (Link* link : links_) {
        if (link->can_probe()) {
            // siw overlooks what arrives while it is still accepting the link, until more follows.
            const bool needs_nudge = link->traits().initiator_speaks_first && !link->has_heard();
            if (needs_nudge || !link->queue().awaits_completion()) {
                [[maybe_unused]] const Blocked skipped = link->probe(); // The next period tries again.
            }
        } else if (2 * (now - link->opened()) >= std::chrono::seconds(context_.settings.peer_timeout) &&
                   std::exchange(watch_of(*link).hello_overdue, true)) {
            // An accepted iWARP link cannot be probed without the hello. One that we ask for can.
            // It gets a period more, since this rank may have been stopped with the hello still unread.
            link->note_fault({.cause = "the peer opened a link and never spoke"});
            services_.rails.touch(*link);
        }
    }
}

/// iWARP leaves retries to TCP, which takes a quarter of an hour to give up. With exact credits, no request
/// waits for the peer's CPU, so one that does not complete has lost its path.
void Session::find_stuck_links() {
    constexpr std::uint64_t least_patience = 5;
    for (Link* link : links_) {
        LinkWatch& seen = watch_of(*link);
        const bool stuck = !link->traits().completes_remotely && link->queue().awaits_completion() &&
                           seen.seen_retired == link->queue().retired();
        seen.seen_retired = link->queue().retired();
        seen.periods_stuck = stuck ? seen.periods_stuck + 1 : 0;
        if (seen.periods_stuck >=
            std::max<std::uint64_t>(least_patience, context_.settings.peer_timeout / 2)) {
            link->note_fault({.cause = fmt::format("no request has completed for {} s", seen.periods_stuck)});
            services_.rails.touch(*link);
        }
    }
}

void Session::follow_outage(Time now, bool waiting) {
    const PeerCard* card = learn();
    const bool stranded =
        std::ranges::none_of(links_, &Link::may_post) && link_need() == LinkBudget::Need::required;
    // A first attempt may queue behind thousands of others. The fabric says when it has failed.
    const bool never_failed = !outage_ || (!outage_->lost_link && last_attempt_ == LastAttempt::none &&
                                           outage_->wasted <= longest_step);
    const bool first_attempt = never_failed && routes_.is_connecting();
    const bool awaits_turn =
        last_attempt_ == LastAttempt::none && !routes_.is_connecting() && !services_.budget.has_room();
    const bool excused = first_attempt || awaits_turn || last_attempt_ == LastAttempt::answered ||
                         (card == nullptr && !services_.directory.can_ask());
    if (stranded && waiting && !excused) {
        if (!outage_) {
            const bool has_route = routes_.ordinary() != 0;
            outage_ = Outage{routes_.usable().value_or(Route{}),
                             has_route ? "no connection could be made"
                                       : "it published no address that this rank can reach",
                             {},
                             false,
                             now};
        }
        outage_->wasted += std::min(now - last_visit_, longest_step);
    }
    if (outage_ && waiting && outage_->wasted >= std::chrono::seconds(context_.settings.peer_timeout)) {
        const Outage outage = *outage_;
        give_up(
            outage.route,
            fmt::format("{}, and no link has worked for {} s", outage.cause, context_.settings.peer_timeout),
            (outage.remedy.empty() ? check_the_path : outage.remedy) +
                std::string("; btl_ibring_peer_timeout allows longer outages"));
    }
}

/// A peer that has merely exited never gets this far.
void Session::end_outage_if_over() {
    const bool reachable = carrier_ != nullptr || (datagrams_ && datagrams_->timeouts() == 0 &&
                                                   link_need() != LinkBudget::Need::required);
    if (!is_alive() || !reachable || !losses_confirmed() ||
        claims_[static_cast<std::size_t>(Claim::On::recovery)] != 0 ||
        stream_.out(Lane::messages).is_replaying() || stream_.out(Lane::control).is_replaying()) {
        return;
    }
    const Outage outage = std::move(*outage_);
    outage_.reset();
    const Route lost = outage.route;
    if (!outage.lost_link || leaving_ || !services_.directory.is_first_failover_on(lost.local)) {
        return;
    }
    const Rail now_used = carrier_ != nullptr ? carrier_->route().local : datagrams_->route().local;
    services_.directory.warn(
        peer_, lost.remote,
        [cause = outage.cause, rail = context_.fabric.rail_name(lost.local),
         other = context_.fabric.rail_name(now_used)](const std::string& peer) {
            return Error(
                rail,
                fmt::format("the link to {} failed: {}; the job goes on over {}, and nothing was lost", peer,
                            cause, other),
                "check this port (ibring-info), its cable and its switch; further failures here are only "
                "counted, in link_failures");
        });
}

bool Session::can_sleep() const {
    const Inbound& messages = stream_.in(Lane::messages);
    if (!links_.empty() || leaving_ || is_busy() || stream_.is_delivering() || messages.has_next_kept() ||
        routes_.is_connecting()) {
        return false;
    }
    // What lies behind a gap that a departed peer has left can never be delivered.
    return !is_alive() ||
           (!messages.has_kept() && !stream_.in(Lane::control).has_kept() && !reassembly_.is_under_way() &&
            stream_.out(Lane::control).retained().empty() && !depends_on_peer());
}

Dormant Session::dormant() const {
    assert(can_sleep());
    return {stream_.position(), ending_};
}

void Session::begin_leaving() {
    if (outage_) {
        poll_reports();
        end_outage_if_over();
    }
    leaving_ = true;
}

bool Session::confirm_landing() {
    poll_reports();
    if (!is_alive() || peer_is_leaving_ || !depends_on_peer()) {
        return true;
    }
    if (is_backlogged(Lane::messages) || is_backlogged(Lane::control) || has_unlanded_datagrams()) {
        return false;
    }
    if (links_.empty()) {
        return stream_.out(Lane::messages).landed() == stream_.out(Lane::messages).next();
    }
    bool landed = true;
    for (Link* link : links_) {
        // A replay takes no new number, but it does take a credit.
        const std::pair sent(stream_.out(Lane::messages).next(), link->send_credits().spent());
        if (link->state() != Link::State::opening && watch_of(*link).probed_after != sent) {
            if (link->probe()) {
                return false;
            }
            watch_of(*link).probed_after = sent;
        }
        landed = landed && !link->queue().awaits_completion() && !link->fault();
    }
    return landed;
}

bool Session::say_goodbye() {
    poll_reports();
    if (!is_alive() || peer_is_leaving_) {
        return owed_datagrams_ == 0;
    }
    const auto can_be_told = [](const Link* link) { return link->peer_hello().has_value(); };
    if (std::ranges::none_of(links_, can_be_told)) {
        const Time now = context_.fabric.now();
        if (datagrams_ && now >= goodbye_due_.value_or(now)) {
            goodbye_due_ = now + goodbye_period;
            owed_datagrams_ |= owes_goodbye;
            wake();
        }
        return !datagrams_; // Its answer ends the session.
    }
    bool told = true;
    for (Link* link : links_) {
        if (can_be_told(link)) {
            if (!link->has_said_goodbye()) {
                link->say_goodbye();
                speak_on(*link);
            }
            told = told && !link->owes_a_report() && !link->queue().awaits_completion() && !link->fault();
        }
    }
    return told;
}

} // namespace ibring
