// Asks the fabric for the links that a session wants, and asks again when they fail.
#pragma once

#include "protocol/card.hpp"
#include "protocol/core.hpp"

namespace ibring {

template <Fabric F>
class Routes {
public:
    explicit Routes(Core<F>& core) : core_(core) {}

    /// Throws Error if the peer cannot work with this rank.
    PeerCard read(PeerId peer, Bytes card) const {
        return read_card(card, core_.settings, [&] { return core_.host.describe(peer); });
    }

    /// Fetches the peer's card if that has not been done: only peers that talk have theirs kept.
    /// A peer whose card cannot be had may still connect to us.
    bool learn(Session<F>& s) {
        if (s.card) {
            return true;
        }
        try {
            if (const auto bytes = core_.host.card_of(s.peer.id)) {
                PeerCard card = read(s.peer.id, *bytes);
                for (const Route route : core_.fabric.routes(card.address)) {
                    s.routes.push_back({.route = route, .wanted = s.link_on(route) != nullptr});
                }
                s.card = std::move(card);
            }
        } catch (const Error& error) {
            core_.trace(Verbosity::connections, s, "has no usable address: {}", error.cause());
        }
        return s.card.has_value();
    }

    /// The nearest route is enough for small messages.
    void want_any(Session<F>& s) {
        if (!s.links.empty() || std::ranges::any_of(s.routes, &RouteState::wanted) || !learn(s)) {
            return;
        }
        const auto nearest = std::ranges::find_if(s.routes, [&](const RouteState& r) { return usable(r); });
        if (nearest == s.routes.end()) {
            want_all(s);
        } else {
            want(s, *nearest);
        }
    }

    void want_all(Session<F>& s) {
        learn(s);
        for (RouteState& state : s.routes) {
            want(s, state);
        }
    }

    void want(Session<F>& s, RouteState& state) {
        if (!std::exchange(state.wanted, true)) {
            attempt(s, state);
        }
    }

    /// Tries the wanted routes that have no link, and whose pause is over.
    void retry(Session<F>& s) {
        for (RouteState& state : s.routes) {
            if (state.wanted && core_.now >= state.next_attempt) {
                attempt(s, state);
            }
        }
    }

    void note_connected(Session<F>& s, Route route) {
        if (RouteState* state = find(s, route)) {
            state->wanted = true;
            state->connecting = false;
        }
    }

    /// A route that keeps failing is tried less and less often; `lasted` is how long its link lived.
    void note_failed(Session<F>& s, Route route, Time lasted) {
        if (RouteState* state = find(s, route)) {
            state->connecting = false;
            state->pause =
                lasted > longest_pause ? Time{} : std::clamp(2 * state->pause, tick_period, longest_pause);
            state->next_attempt = core_.now + state->pause;
        }
    }

    /// Lower is nearer.
    static std::size_t rank_of(const Link<F>& link) {
        return link.route.local * max_rails + link.route.remote;
    }

private:
    static constexpr Time longest_pause = std::chrono::milliseconds(500);

    static RouteState* find(Session<F>& s, Route route) {
        const auto found = std::ranges::find_if(
            s.routes, [&](const RouteState& r) { return Session<F>::same(r.route, route); });
        return found == s.routes.end() ? nullptr : &*found;
    }

    [[nodiscard]] bool usable(const RouteState& state) const { return !core_.rails[state.route.local]->down; }

    void attempt(Session<F>& s, RouteState& state) {
        if (!state.connecting && usable(state) && s.link_on(state.route) == nullptr) {
            state.connecting = true;
            core_.fabric.connect(s.peer.id, s.card->address, state.route);
        }
    }

    Core<F>& core_;
};

} // namespace ibring
