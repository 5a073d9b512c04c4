#include "protocol/peer/routes.hpp"

#include <algorithm>

namespace ibring {
namespace {

using namespace std::chrono_literals;

constexpr Time longest_pause = 500ms;
/// Long enough for a peer to close a link of its own.
constexpr Time pause_when_busy = 2ms;
constexpr Time first_bench = 250ms;
constexpr Time longest_bench = 60s;
/// A link that has lasted this long has cleared its route's record.
constexpr Time proven_after = 20s;

} // namespace

[[gnu::noinline]] bool Routes::learn(PeerCard card, std::span<Link* const> links) {
    assert(!card_);
    try {
        for (const Route route : context_.fabric.routes(card.address)) {
            const bool linked = std::ranges::any_of(
                links, [&](const Link* link) { return same_ports(link->route(), route); });
            states_.push_back({.route = route, .enabled = !route.spare || linked, .linked = linked});
        }
    } catch (const Error& error) {
        context_.trace(Verbosity::connections, peer_, "has no usable address: {}", error.cause());
        return false;
    }
    card_ = std::move(card);
    return true;
}

std::size_t Routes::ordinary() const {
    return static_cast<std::size_t>(
        std::ranges::count(states_, false, [](const State& s) { return s.route.spare; }));
}

std::optional<Route> Routes::usable(std::optional<Route> after) const {
    const auto last =
        std::ranges::find_if(states_, [&](const State& s) { return after && same_ports(s.route, *after); });
    const std::size_t first =
        last == states_.end() ? 0 : static_cast<std::size_t>(last - states_.begin()) + 1;
    for (std::size_t i = 0; i < states_.size(); ++i) {
        const Route route = states_[(first + i) % states_.size()].route;
        if (!rails_.is_down(route.local)) {
            return route;
        }
    }
    return std::nullopt;
}

std::optional<Route> Routes::from(Rail local) const {
    const auto found = std::ranges::find(states_, local, [](const State& s) { return s.route.local; });
    return found == states_.end() ? std::nullopt : std::optional(found->route);
}

bool Routes::is_connecting() const {
    return std::ranges::any_of(states_, [](const State& state) { return bool(state.attempt); });
}

Blocked Routes::connect(LinkBudget::Need need, bool has_link) {
    const bool wants_first = !has_link && need != LinkBudget::Need::none && !is_connecting();
    const auto idle = [&](const State& state) { return is_idle(state); };
    if (!(wants_first || wants_all_) || std::ranges::none_of(states_, idle)) {
        return {};
    }
    const Time now = context_.fabric.now();
    if (wants_first) {
        // The one that has waited longest, so that a route which always fails cannot keep the others out.
        State* first = nullptr;
        for (State& state : states_) {
            if (is_idle(state) && (first == nullptr || state.not_before < first->not_before)) {
                first = &state;
            }
        }
        if (first->not_before > now) {
            return {};
        }
        if (!budget_.has_room()) {
            budget_.note_demand(budget_.is_full() ? need : LinkBudget::Need::none);
            return need == LinkBudget::Need::required ? Blocked{Resource::link_budget} : Blocked{};
        }
        attempt(*first);
    }
    for (State& state : states_) {
        if (wants_all_ && (has_link || need != LinkBudget::Need::none) && is_idle(state) &&
            state.due(has_link) <= now && budget_.has_plenty()) {
            attempt(state);
        }
    }
    return {};
}

std::optional<Time> Routes::next_attempt(bool has_link) const {
    std::optional<Time> earliest;
    for (const State& state : states_) {
        if (is_idle(state) && (wants_all_ || !has_link)) {
            earliest = std::min(earliest.value_or(Time::max()), state.due(has_link));
        }
    }
    return earliest;
}

void Routes::cancel() {
    wants_all_ = false;
    for (State& state : states_) {
        state.attempt = {};
    }
}

void Routes::note_connected(Route route) {
    if (State* state = find(route)) {
        state->attempt = {};
        state->linked = state->enabled = true;
    }
}

void Routes::note_refused(Route route, bool answers) {
    State* state = find(route);
    if (state == nullptr) {
        return;
    }
    state->attempt = {};
    if (answers) {
        state->not_before = context_.fabric.now() + context_.spread(pause_when_busy);
        return;
    }
    back_off(*state);
    wants_all_ = true;
    // The cables may be crossed.
    for (State& spare : states_) {
        spare.enabled =
            spare.enabled || spare.route.local == route.local || spare.route.remote == route.remote;
    }
}

void Routes::note_closed(Route route) {
    if (State* state = find(route)) {
        state->linked = false;
        // Those who were refused try again within a tick, and the place was made for them.
        state->not_before = context_.fabric.now() + context_.spread(2 * tick_period);
    }
}

void Routes::note_lost(Route route, Time lasted) {
    wants_all_ = true;
    State* state = find(route);
    if (state == nullptr) {
        return;
    }
    state->linked = false;
    state->pause = lasted > longest_pause ? Time{} : state->pause;
    back_off(*state);
    state->bench =
        lasted > proven_after ? first_bench : std::clamp(2 * state->bench, first_bench, longest_bench);
    state->benched_until = context_.fabric.now() + state->bench;
}

Routes::State* Routes::find(Route route) {
    const auto found =
        std::ranges::find_if(states_, [&](const State& s) { return same_ports(s.route, route); });
    return found == states_.end() ? nullptr : &*found;
}

bool Routes::is_idle(const State& state) const {
    return state.enabled && !state.linked && !state.attempt && !rails_.is_down(state.route.local);
}

void Routes::attempt(State& state) {
    state.attempt = LinkBudget::Attempt(budget_);
    context_.fabric.connect(peer_.id, card_->address, state.route);
}

void Routes::back_off(State& state) {
    state.not_before = context_.fabric.now() + state.pause;
    state.pause = std::clamp(2 * state.pause, tick_period, longest_pause);
}

} // namespace ibring
