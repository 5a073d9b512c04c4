// How many links this rank may have, and whether somebody is waiting for one to close.
#pragma once

#include "protocol/channel/rails.hpp"

namespace ibring {

class LinkBudget {
public:
    /// Why a link is wanted.
    enum class Need : std::uint8_t {
        none,
        faster,   ///< The peer can be reached without it.
        required, ///< Something waits for it.
    };

    /// An attempt to connect, which counts as a link while it lasts.
    class Attempt {
    public:
        Attempt() = default;
        explicit Attempt(LinkBudget& budget) : budget_(&budget) { ++budget.attempts_; }
        explicit operator bool() const { return budget_ != nullptr; }

    private:
        struct End {
            void operator()(LinkBudget* budget) const { --budget->attempts_; }
        };
        std::unique_ptr<LinkBudget, End> budget_;
    };

    LinkBudget(std::size_t most_links, const Rails& rails) : most_(most_links), rails_(rails) {}

    /// Attempts are limited too: ranks that had filled their budgets with attempts would all refuse each
    /// other.
    [[nodiscard]] bool has_room() const { return !is_full() && attempts_ < most_at_once(); }
    [[nodiscard]] bool is_full() const { return used() >= most_; }
    /// Enough to spend on a second link to a peer.
    [[nodiscard]] bool has_plenty() const { return has_room() && used() < most_ / 2; }
    [[nodiscard]] std::size_t most_at_once() const { return std::max<std::size_t>(1, most_ / 4); }

    /// A link could not be had, by this rank or by a peer that asked.
    void note_demand(Need need) { demand_ = std::max(demand_, need); }
    Need take_demand() { return std::exchange(demand_, Need::none); }
    [[nodiscard]] bool has_demand() const { return demand_ != Need::none; }

private:
    [[nodiscard]] std::size_t used() const { return rails_.links().size() + attempts_; }

    std::size_t most_;
    const Rails& rails_;
    std::size_t attempts_ = 0;
    Need demand_ = Need::none;
};

} // namespace ibring
