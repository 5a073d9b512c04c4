// The routes to one peer: which have a link or an attempt, and when each may be tried again.
#pragma once

#include "protocol/peer/link_budget.hpp"

namespace ibring {

class Routes {
public:
    Routes(Context& context, const Rails& rails, LinkBudget& budget, const Peer& peer)
        : context_(context), rails_(rails), budget_(budget), peer_(peer) {}

    /// False if the card's address is malformed.
    bool learn(PeerCard card, std::span<Link* const> links);
    [[nodiscard]] const PeerCard* card() const { return card_ ? &*card_ : nullptr; }

    /// Not counting spares, which are tried only when an ordinary route fails.
    [[nodiscard]] std::size_t ordinary() const;
    /// The nearest route whose port here is up, beginning with the one after `after`. Empty if there is none.
    [[nodiscard]] std::optional<Route> usable(std::optional<Route> after = std::nullopt) const;
    [[nodiscard]] std::optional<Route> from(Rail local) const;
    [[nodiscard]] bool is_connecting() const;

    /// From now on `connect` goes on until every route has a link: to stripe, or because one has failed.
    void want_all() { wants_all_ = true; }
    void want_one() { wants_all_ = false; }
    [[nodiscard]] bool wants_all() const { return wants_all_; }

    /// Asks the fabric for the links that are wanted and due.
    Blocked connect(LinkBudget::Need need, bool has_link);
    /// When `connect` could next do more.
    [[nodiscard]] std::optional<Time> next_attempt(bool has_link) const;
    /// The session has ended.
    void cancel();

    void note_connected(Route route);
    /// An attempt has failed. A peer that `answers` has no room for the link, or is not running just now.
    void note_refused(Route route, bool answers);
    void note_closed(Route route);
    void note_lost(Route route, Time lasted);

private:
    struct State {
        Route route;
        bool enabled = true;
        bool linked = false;
        LinkBudget::Attempt attempt;
        Time pause{};
        Time not_before{};
        /// A route whose links keep failing is left alone for longer each time, if another has a link.
        Time bench{};
        Time benched_until{};

        [[nodiscard]] Time due(bool has_link) const {
            return has_link ? std::max(not_before, benched_until) : not_before;
        }
    };

    State* find(Route route);
    [[nodiscard]] bool is_idle(const State& state) const;
    void attempt(State& state);
    void back_off(State& state);

    Context& context_;
    const Rails& rails_;
    LinkBudget& budget_;
    const Peer& peer_;
    std::optional<PeerCard> card_; ///< Only peers that talk have theirs kept.
    std::vector<State> states_;    ///< Nearest first.
    bool wants_all_ = false;
};

constexpr bool same_ports(Route a, Route b) {
    return a.local == b.local && a.remote == b.remote;
}

} // namespace ibring
