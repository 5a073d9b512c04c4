#include "fabric/verbs/connect/handshake.hpp"

#include "fabric/verbs/shortage.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace ibring::verbs {
namespace {

using Kind = Message::Kind;

constexpr Time first_repeat = std::chrono::milliseconds(20);
constexpr Time slowest_repeat = std::chrono::milliseconds(320);
/// While small packets pass and the request does not.
constexpr Time probing_repeat = std::chrono::milliseconds(10);
constexpr Time notable_silence = std::chrono::seconds(1);

constexpr const char* check_mtu = "give every switch port and router on the path the MTU of the hosts' ports";

std::uint64_t link_name(PeerId initiator, PeerId acceptor, std::uint64_t number) {
    return number * 2 + (initiator < acceptor ? 0 : 1);
}

} // namespace

Handshakes::Handshakes(HandshakeDriver& driver, PeerId self, std::uint16_t version,
                       std::uint64_t first_number, std::size_t max_links)
    : driver_(driver), self_(self), version_(version), last_number_(first_number), max_links_(max_links) {}

void Handshakes::connect(PeerId peer, Route route, std::span<const Path> paths) {
    Slot& slot = slot_for({peer, route.local, route.remote});
    if (slot.state == State::open || slot.wanted) {
        return;
    }
    slot.wanted = true;
    if (slot.state != State::idle) {
        return; // The peer's own attempt will answer it.
    }
    Waiting wish{peer, route, {paths.begin(), paths.end()}};
    auto& queue = waiting_.at(route.local);
    if (queue.empty() && has_room(route.local)) {
        request(wish);
    } else {
        queue.push_back(std::move(wish));
    }
}

/// A request that has long gone unanswered takes no room, or dead peers would keep the living waiting.
bool Handshakes::has_room(Rail rail) const {
    const auto is_fresh = [&](LinkId link) {
        const Slot& slot = *by_link_.at(link);
        return slot.attempt.route.local == rail &&
               (slot.state == State::proving ||
                (slot.state == State::requesting && slot.repeat_interval < slowest_repeat));
    };
    return static_cast<std::size_t>(std::ranges::count_if(unfinished_, is_fresh)) < most_fresh_requests;
}

void Handshakes::request(const Waiting& wish) {
    const auto& [peer, route, paths] = wish;
    Slot& slot = slot_for({peer, route.local, route.remote});
    if (!slot.wanted || slot.state != State::idle) {
        return; // The peer asked while this waited.
    }
    slot.attempt = {.peer = peer, .route = route, .path = paths.empty() ? Path{} : paths.front()};
    if (paths.empty()) {
        give_up(slot, {"the two ports have no addresses that reach each other", "select ports on one network",
                       true});
        return;
    }
    if (links_.size() >= max_links_) {
        give_up(slot, refusal_at_bound().failure);
        return;
    }
    std::optional<Failure> first_failure;
    for (std::size_t tried = 0; tried < paths.size(); ++tried) {
        try {
            send_request(slot, paths[slot.history.failures % paths.size()], largest_mtu);
            return;
        } catch (const Shortage& shortage) {
            first_failure = refusal_for(shortage, slot).failure;
            drop(slot);
            break; // It would be the same on any path.
        } catch (const Error& error) {
            first_failure = first_failure.value_or(Failure{error.cause(), error.remedy()});
            ++slot.history.failures;
            drop(slot);
        }
    }
    give_up(slot, *first_failure);
}

void Handshakes::send_request(Slot& slot, const Path& path, std::uint16_t mtu_limit) {
    const PeerId peer = slot.attempt.peer;
    const std::uint64_t number = ++last_number_;
    End end = begin(slot, {peer, slot.attempt.route, path, number, link_name(self_, peer, number), 0, true});
    const std::uint16_t ports_mtu = std::min(end.terms.mtu, path.mtu);
    end.terms.mtu = std::min(ports_mtu, mtu_limit);
    end.terms.degraded = end.terms.mtu < ports_mtu;
    transmit(slot, Kind::request, end);
}

void Handshakes::receive(const Message& message, const Path& way_back) {
    if (message.to != self_) {
        return;
    }
    const Attempt answer{message.from, Route{message.to_rail, message.from_rail}, way_back, message.attempt,
                         link_name(message.from, self_, message.attempt)};
    if (message.version != version_ && message.kind != Kind::wrong_version) {
        if (message.kind == Kind::request) {
            tell(answer, Kind::wrong_version);
        }
        return;
    }
    Slot& slot = slot_for({message.from, message.to_rail, message.from_rail});
    const bool accepted = slot.state == State::accepting && slot.attempt.number == message.attempt;
    switch (message.kind) {
    case Kind::request:
        message.from == self_ ? on_own_request(slot, message, answer) : on_request(slot, message, answer);
        break;
    case Kind::accept:
        on_accept(slot, message, answer);
        break;
    case Kind::ready:
        if (accepted) {
            finish(slot);
        }
        break;
    case Kind::cancel:
        if (accepted) {
            give_up(slot, {"the peer withdrew its request"});
        }
        break;
    case Kind::probe:
        if (accepted) {
            repeat(slot); // So each probe also tries the accept's size on the way back.
        }
        tell(answer, Kind::probe_reply);
        break;
    case Kind::probe_reply:
        on_probe_reply(slot, message);
        break;
    default:
        on_refusal(slot, message);
    }
}

void Handshakes::on_request(Slot& slot, const Message& request, const Attempt& answer) {
    if (slot.state == State::accepting && slot.attempt.number == request.attempt) {
        return; // A repeat; `tick` is repeating the accept too.
    }
    if (request.attempt <= slot.history.peer_high_water) {
        tell(answer, Kind::stale);
        return;
    }
    if (slot.state == State::requesting && self_ < request.from) {
        tell(answer, Kind::crossed);
        return;
    }
    // A request that replaces a link, or an attempt, takes its place.
    if (slot.state == State::idle && links_.size() >= max_links_) {
        tell(answer, refusal_at_bound().answer);
        return;
    }
    slot.history.peer_high_water = request.attempt;
    drop(slot);
    try {
        End end = begin(slot, answer);
        end.terms = negotiate(end.terms, request.terms);
        driver_.join(slot.attempt, {request.queue_pair, end.terms});
        transmit(slot, Kind::accept, end);
    } catch (const Error& error) {
        const Refusal refusal = refusal_for(error, slot);
        tell(answer, refusal.answer);
        give_up(slot, refusal.failure);
    }
}

void Handshakes::on_own_request(Slot& slot, const Message& request, const Attempt& answer) {
    if (slot.state != State::requesting || slot.attempt.number != request.attempt) {
        return;
    }
    try {
        const std::uint32_t queue_pair = driver_.loop_back(slot.attempt, {request.queue_pair, request.terms});
        Attempt acceptor = answer;
        acceptor.link = slot.attempt.link;
        driver_.send(acceptor, compose(acceptor, Kind::accept, {queue_pair, request.terms}));
    } catch (const Error& error) {
        give_up(slot, refusal_for(error, slot).failure);
    }
}

void Handshakes::on_accept(Slot& slot, const Message& accept, const Attempt& answer) {
    if (slot.state == State::idle || !slot.attempt.initiator || slot.attempt.number != accept.attempt) {
        tell(answer, Kind::cancel);
        return;
    }
    if (slot.state == State::open) {
        tell(slot.attempt, Kind::ready);
    }
    if (slot.state != State::requesting) {
        return;
    }
    slot.history.peer_high_water = std::max(slot.history.peer_high_water, accept.high_water);
    slot.sent.terms = negotiate(slot.sent.terms, accept.terms);
    try {
        driver_.join(slot.attempt, {accept.queue_pair, slot.sent.terms});
    } catch (const Error& error) {
        tell(answer, Kind::cancel);
        give_up(slot, refusal_for(error, slot).failure);
        return;
    }
    slot.state = State::proving;
    slot.deadline = driver_.now() + attempt_lifetime;
    slot.next_repeat = Time::max();
    if (driver_.proof(slot.attempt) != HandshakeDriver::Proof::by_link) {
        proved(slot.attempt.link);
    }
}

void Handshakes::proved(LinkId link) {
    Slot* slot = slot_of(link);
    if (slot == nullptr || slot->state != State::proving) {
        return;
    }
    if (slot->sent.terms.degraded) {
        driver_.note_degraded(slot->attempt, slot->sent.terms.mtu);
    }
    // Before the announcement, so that the acceptor hears of the link before it sees traffic.
    tell(slot->attempt, Kind::ready);
    finish(*slot);
}

void Handshakes::on_refusal(Slot& slot, const Message& refusal) {
    if (slot.state != State::requesting || slot.attempt.number != refusal.attempt) {
        return;
    }
    switch (refusal.kind) {
    case Kind::crossed:
        slot.probes_passed = 0; // Ours got through, and the peer's own request is on its way.
        break;
    case Kind::wrong_version:
        give_up(slot,
                {fmt::format("the peer has wire version {}, and this rank has {}", refusal.version, version_),
                 "install the same release of ibring on every host", true});
        break;
    case Kind::no_memory:
        give_up(slot, {"the peer could not make a queue pair within its locked-memory limit",
                       "raise that limit (ulimit -l) on the peer's host"});
        break;
    case Kind::no_queue_pairs:
        give_up(slot, {"the peer's device has no queue pair left", fewer_queue_pairs, true});
        break;
    case Kind::busy:
        give_up(slot, {.cause = "the peer must close another link first",
                       .remedy = fewer_queue_pairs,
                       .peer_answers = true});
        break;
    case Kind::cannot_open:
        give_up(slot, {"the peer could not open its end of the link",
                       "set btl_ibring_verbose to 1, and the peer will say why"});
        break;
    default:
        give_up(slot, {"the peer had already given up this request"});
    }
}

/// The probe left behind a copy of the request, and its reply behind a copy of any accept.
void Handshakes::on_probe_reply(Slot& slot, const Message& reply) {
    if (slot.state != State::requesting || slot.attempt.number != reply.attempt) {
        return;
    }
    ++slot.probes_passed;
    if (slot.probes_passed == probes_to_blame_size) {
        try_smaller_mtu(slot);
    } else {
        slot.next_repeat = std::min(slot.next_repeat, driver_.now() + probing_repeat);
    }
}

void Handshakes::try_smaller_mtu(Slot& slot) {
    const std::uint16_t failed = slot.sent.terms.mtu;
    if (failed == smallest_mtu) {
        give_up(slot, {fmt::format("small packets pass, but not those of the smallest MTU, {} bytes", failed),
                       check_mtu});
        return;
    }
    const Path path = slot.attempt.path;
    drop(slot);
    try {
        send_request(slot, path, failed / 2);
    } catch (const Error& error) {
        give_up(slot, refusal_for(error, slot).failure);
    }
}

void Handshakes::confirm(LinkId link) {
    if (Slot* slot = slot_of(link); slot != nullptr && slot->state == State::accepting) {
        finish(*slot);
    }
}

void Handshakes::fail(LinkId link, const std::string& cause) {
    if (unfinished_.contains(link)) {
        give_up(*slot_of(link), {cause});
    }
}

void Handshakes::closed(LinkId link) {
    links_.erase(link);
    Slot* slot = slot_of(link);
    if (slot != nullptr && slot->state == State::proving) {
        try_smaller_mtu(*slot);
    } else if (slot != nullptr) {
        give_up(*slot, {"the link broke while it was being opened"});
    }
}

void Handshakes::repeat(Slot& slot) {
    try {
        driver_.send(slot.attempt, slot.sent);
    } catch (const Error& error) {
        give_up(slot, refusal_for(error, slot).failure);
        return;
    }
    if (slot.state != State::requesting) {
        return;
    }
    if (driver_.proof(slot.attempt) == HandshakeDriver::Proof::padding) {
        tell(slot.attempt, Kind::probe);
    }
    if (driver_.now() >= slot.deadline - attempt_lifetime + notable_silence) {
        driver_.note_silence(slot.attempt);
    }
}

std::optional<Time> Handshakes::tick() {
    std::optional<Time> next;
    for (auto position = unfinished_.begin(); position != unfinished_.end();) {
        Slot& slot = *slot_of(*position++);
        const Time now = driver_.now();
        if (now >= slot.deadline && slot.state == State::proving) {
            give_up(slot, {fmt::format("small packets pass, but none of the MTU, {} bytes, came back",
                                       slot.sent.terms.mtu),
                           check_mtu});
        } else if (now >= slot.deadline) {
            give_up(slot, {.cause = "the peer did not answer the handshake", .unanswered = true});
        } else if (now >= slot.next_repeat) {
            // The spread keeps many ranks that lost a datagram to one crowd from forming it again.
            slot.repeat_interval = std::min(slot.repeat_interval * 2, slowest_repeat);
            slot.next_repeat =
                now + slot.repeat_interval + slot.repeat_interval * static_cast<int>(self_ % 61) / 256;
            repeat(slot);
        }
        if (slot.state != State::idle) {
            next = std::min({next.value_or(Time::max()), slot.deadline, slot.next_repeat});
        }
    }
    retire_idle_slots();
    // One a call, so that the caller reads its answers in between.
    for (Rail rail = 0; rail < max_rails; ++rail) {
        if (auto& queue = waiting_[rail]; !queue.empty() && has_room(rail)) {
            const Waiting wish = std::move(queue.front());
            queue.pop_front();
            request(wish);
            next = driver_.now();
        }
    }
    return next;
}

End Handshakes::begin(Slot& slot, Attempt attempt) {
    attempt.link = ++last_link_;
    slot.attempt = attempt;
    slot.state = attempt.initiator ? State::requesting : State::accepting;
    by_link_[attempt.link] = &slot;
    unfinished_.insert(attempt.link);
    links_.insert(attempt.link);
    return driver_.open(attempt);
}

void Handshakes::transmit(Slot& slot, Kind kind, const End& end) {
    slot.sent = compose(slot.attempt, kind, end);
    driver_.send(slot.attempt, slot.sent);
    const Time now = driver_.now();
    slot.deadline = now + attempt_lifetime;
    slot.probes_passed = 0;
    slot.repeat_interval = first_repeat;
    slot.next_repeat = now + first_repeat;
}

void Handshakes::finish(Slot& slot) {
    slot.state = State::open;
    slot.wanted = false;
    unfinished_.erase(slot.attempt.link);
    driver_.announce(slot.attempt.link);
}

/// An open link is left to its owner.
void Handshakes::drop(Slot& slot) {
    by_link_.erase(slot.attempt.link);
    slot.state = State::idle;
    if (unfinished_.erase(slot.attempt.link) != 0) {
        links_.erase(slot.attempt.link);
        driver_.abandon(slot.attempt.link);
    }
}

void Handshakes::give_up(Slot& slot, const Failure& failure) {
    const bool was_accepting = slot.state == State::accepting;
    const bool was_wanted = slot.wanted;
    if (slot.state == State::requesting && !failure.peer_answers) {
        ++slot.history.failures;
    }
    drop(slot);
    slot.wanted = false;
    maybe_idle_.emplace_back(slot.attempt.peer, slot.attempt.route.local, slot.attempt.route.remote);
    if (was_wanted) {
        driver_.report_failure(slot.attempt, failure);
    } else if (was_accepting) {
        driver_.note_failure(slot.attempt, failure.cause);
    }
}

/// Also asks the driver for whatever was short.
Handshakes::Refusal Handshakes::refusal_for(const Error& error, const Slot& slot) {
    Refusal refusal{Kind::cannot_open, {error.cause(), error.remedy()}};
    const auto* shortage = dynamic_cast<const Shortage*>(&error);
    const Shortage::Kind kind = shortage != nullptr ? shortage->kind() : Shortage::Kind::other;
    const bool has_other_links = links_.size() > links_.count(slot.attempt.link);
    if (kind == Shortage::Kind::locked_memory) {
        driver_.want(Event::Kind::memory_wanted);
        if (has_other_links) {
            driver_.want(Event::Kind::link_wanted); // The cache may be empty already.
        }
        refusal.answer = Kind::no_memory;
    } else if (kind == Shortage::Kind::queue_pairs && has_other_links) {
        driver_.want(Event::Kind::link_wanted);
        refusal.answer = Kind::busy;
        refusal.failure.peer_answers = true;
    } else if (kind == Shortage::Kind::queue_pairs) {
        refusal.answer = Kind::no_queue_pairs;
        refusal.failure.final = true;
    }
    return refusal;
}

Handshakes::Refusal Handshakes::refusal_at_bound() {
    driver_.want(Event::Kind::link_wanted);
    return {Kind::busy,
            {.cause = fmt::format("this rank already has its {} links", max_links_),
             .remedy = "raise btl_ibring_max_links",
             .peer_answers = true}};
}

Message Handshakes::compose(const Attempt& attempt, Kind kind, const End& end) const {
    return {.version = version_,
            .kind = kind,
            .from = self_,
            .to = attempt.peer,
            .attempt = attempt.number,
            .from_rail = attempt.route.local,
            .to_rail = attempt.route.remote,
            .high_water = last_number_,
            .queue_pair = end.queue_pair,
            .terms = end.terms};
}

void Handshakes::tell(const Attempt& attempt, Kind kind) {
    try {
        driver_.send(attempt, compose(attempt, kind));
    } catch (const Error&) { // NOLINT(bugprone-empty-catch): like any lost message, it is asked for again.
    }
}

Handshakes::Slot* Handshakes::slot_of(LinkId link) {
    const auto found = by_link_.find(link);
    return found == by_link_.end() ? nullptr : found->second;
}

Handshakes::Slot& Handshakes::slot_for(const Key& key) {
    const auto [position, is_new] = slots_.try_emplace(key);
    if (is_new) {
        maybe_idle_.push_back(key);
        if (const auto remembered = histories_.extract(key)) {
            position->second.history = remembered.mapped();
        }
    }
    return position->second;
}

/// Nothing wakes the caller for this; it is done when something else does.
void Handshakes::retire_idle_slots() {
    const Time now = driver_.now();
    for (const Key& key : maybe_idle_) {
        const auto found = slots_.find(key);
        if (found != slots_.end() && found->second.state == State::idle && !found->second.wanted) {
            History& history = histories_[key] = found->second.history;
            history.idle_since = now;
            slots_.erase(found);
        }
    }
    maybe_idle_.clear();
    if (now >= next_sweep_) {
        std::erase_if(histories_,
                      [&](const auto& entry) { return now >= entry.second.idle_since + memory_span; });
        next_sweep_ = now + memory_span;
    }
}

} // namespace ibring::verbs
