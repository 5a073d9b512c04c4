#include "fabric/verbs/connect/handshake.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace ibring::verbs {
namespace {

using Kind = Message::Kind;

constexpr Time first_repeat = std::chrono::milliseconds(20);
constexpr Time slowest_repeat = std::chrono::milliseconds(320);

std::uint64_t link_name(PeerId initiator, PeerId acceptor, std::uint64_t number) {
    return number * 2 + (initiator < acceptor ? 0 : 1);
}

} // namespace

Handshakes::Handshakes(HandshakeDriver& driver, PeerId self, std::uint16_t version,
                       std::uint64_t first_number)
    : driver_(driver), self_(self), version_(version), last_number_(first_number) {}

void Handshakes::connect(PeerId peer, Route route, std::span<const Path> paths) {
    Slot& slot = slots_[{peer, route.local, route.remote}];
    if (slot.state == State::open || std::exchange(slot.wanted, true) || slot.state != State::idle) {
        return;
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
        return slot.state == State::requesting && slot.attempt.route.local == rail &&
               slot.repeat_interval < slowest_repeat;
    };
    return static_cast<std::size_t>(std::ranges::count_if(unfinished_, is_fresh)) < most_fresh_requests;
}

void Handshakes::request(const Waiting& wish) {
    const auto& [peer, route, paths] = wish;
    Slot& slot = slots_.at({peer, route.local, route.remote});
    if (!slot.wanted || slot.state != State::idle) {
        return; // The peer asked while this waited.
    }
    slot.attempt = {.peer = peer, .route = route};
    Error fault("", "the two ports have no addresses that reach each other", "select ports on one network");
    for (std::size_t tried = 0; tried < paths.size(); ++tried) {
        const std::uint64_t number = ++last_number_;
        try {
            const End end = begin(slot, {peer, route, paths[slot.failures % paths.size()], number,
                                         link_name(self_, peer, number), 0, true});
            transmit(slot, Kind::request, end);
            return;
        } catch (const Error& error) {
            fault = tried == 0 ? error : fault;
            ++slot.failures;
            drop(slot);
        }
    }
    slot.wanted = false;
    driver_.report_failure(slot.attempt, {fault.cause(), fault.remedy(), !fault.remedy().empty()});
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
    Slot& slot = slots_[{message.from, message.to_rail, message.from_rail}];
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
            give_up(slot, "the peer withdrew its request");
        }
        break;
    default:
        on_refusal(slot, message);
    }
}

void Handshakes::on_request(Slot& slot, const Message& request, const Attempt& answer) {
    if (slot.state == State::accepting && slot.attempt.number == request.attempt) {
        return; // A repeat; `tick` is repeating the accept too.
    }
    if (request.attempt <= slot.peer_high_water) {
        tell(answer, Kind::stale);
        return;
    }
    if (slot.state == State::requesting && self_ < request.from) {
        tell(answer, Kind::crossed);
        return;
    }
    slot.peer_high_water = request.attempt;
    drop(slot);
    try {
        const End end = begin(slot, answer);
        driver_.join(slot.attempt, {request.queue_pair, negotiate(end.terms, request.terms)});
        transmit(slot, Kind::accept, end);
    } catch (const Error& error) {
        if (!error.remedy().empty()) {
            tell(answer, Kind::no_resources);
        }
        give_up(slot, error.cause(), error.remedy());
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
        give_up(slot, error.cause(), error.remedy());
    }
}

void Handshakes::on_accept(Slot& slot, const Message& accept, const Attempt& answer) {
    if (slot.state == State::idle || !slot.attempt.initiator || slot.attempt.number != accept.attempt) {
        tell(answer, Kind::cancel);
        return;
    }
    if (slot.state == State::requesting) {
        slot.peer_high_water = std::max(slot.peer_high_water, accept.high_water);
        try {
            driver_.join(slot.attempt, {accept.queue_pair, negotiate(slot.sent.terms, accept.terms)});
        } catch (const Error& error) {
            tell(answer, Kind::cancel);
            give_up(slot, error.cause(), error.remedy());
            return;
        }
        // Before the announcement, so that the acceptor hears of the link before it sees traffic.
        tell(slot.attempt, Kind::ready);
        finish(slot);
        return;
    }
    tell(slot.attempt, Kind::ready);
}

void Handshakes::on_refusal(Slot& slot, const Message& refusal) {
    // After `crossed`, the peer's own request is on its way.
    if (slot.state != State::requesting || slot.attempt.number != refusal.attempt ||
        refusal.kind == Kind::crossed) {
        return;
    }
    if (refusal.kind == Kind::wrong_version) {
        give_up(slot,
                fmt::format("the peer has wire version {}, and this rank has {}", refusal.version, version_),
                "install the same release of ibring on every host");
    } else if (refusal.kind == Kind::no_resources) {
        give_up(slot, "the peer could not make a queue pair",
                "raise the locked-memory limit (ulimit -l) on the peer's host, or run fewer ranks there");
    } else {
        give_up(slot, "the peer had already given up this request");
    }
}

void Handshakes::confirm(LinkId link) {
    if (Slot* slot = slot_of(link); slot != nullptr && slot->state == State::accepting) {
        finish(*slot);
    }
}

void Handshakes::fail(LinkId link, const std::string& cause) {
    if (unfinished_.contains(link)) {
        give_up(*slot_of(link), cause);
    }
}

void Handshakes::closed(LinkId link) {
    if (Slot* slot = slot_of(link)) {
        give_up(*slot, "the link broke while it was being opened");
    }
}

std::optional<Time> Handshakes::tick() {
    std::optional<Time> next;
    for (auto position = unfinished_.begin(); position != unfinished_.end();) {
        Slot& slot = *slot_of(*position++);
        const Time now = driver_.now();
        if (now >= slot.deadline) {
            give_up(slot, "the peer did not answer the handshake");
            continue;
        }
        if (now >= slot.next_repeat) {
            // The spread keeps many ranks that lost a datagram to one crowd from forming it again.
            slot.repeat_interval = std::min(slot.repeat_interval * 2, slowest_repeat);
            slot.next_repeat =
                now + slot.repeat_interval + slot.repeat_interval * static_cast<int>(self_ % 61) / 256;
            try {
                driver_.send(slot.attempt, slot.sent);
            } catch (const Error& error) {
                give_up(slot, error.cause(), error.remedy());
                continue;
            }
        }
        next = std::min({next.value_or(Time::max()), slot.deadline, slot.next_repeat});
    }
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
    return driver_.open(attempt);
}

void Handshakes::transmit(Slot& slot, Kind kind, const End& end) {
    slot.sent = compose(slot.attempt, kind, end);
    driver_.send(slot.attempt, slot.sent);
    const Time now = driver_.now();
    slot.deadline = now + attempt_lifetime;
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
        driver_.abandon(slot.attempt.link);
    }
}

void Handshakes::give_up(Slot& slot, const std::string& cause, const std::string& remedy) {
    const bool was_accepting = slot.state == State::accepting;
    slot.failures += slot.state == State::requesting ? 1 : 0;
    drop(slot);
    if (std::exchange(slot.wanted, false)) {
        driver_.report_failure(slot.attempt, {cause, remedy, !remedy.empty()});
    } else if (was_accepting) {
        driver_.note_failure(slot.attempt, cause);
    }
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

} // namespace ibring::verbs
