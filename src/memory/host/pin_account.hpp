// One budget of pinned bytes for a host's ranks, so that each can use what the others do not.
#pragma once

#include "ibring/counters.hpp"
#include "memory/host/segment.hpp"
#include "memory/pin_limit.hpp"

namespace ibring {

/// The host's budget is the sum of its ranks' shares. Each rank holds a grant out of it, and pins within
/// that grant without looking at the others. A grant never falls below a floor, so no borrower can leave a
/// rank without free lists.
class PinAccount {
public:
    PinAccount(const Segment& segment, Counters& counters, PinLimits limits);
    PinAccount(const PinAccount&) = delete;
    PinAccount& operator=(const PinAccount&) = delete;
    ~PinAccount();

    [[nodiscard]] std::size_t granted() const { return granted_; }
    [[nodiscard]] std::size_t ceiling() const { return limits_.ceiling; }
    [[nodiscard]] std::size_t host_budget() const { return totals().shares; }
    /// What `raise` could make the grant just now.
    [[nodiscard]] std::size_t within_reach() const { return std::min(ceiling(), granted_ + totals().room()); }

    /// Raises the grant to `needed`, or as far towards it as the host and the ceiling allow.
    void raise(std::size_t needed);
    /// Lowers the grant to a little more than is pinned.
    void settle();
    /// States what this rank has pinned. The grant grows to cover it, even past the host's budget.
    void record(std::size_t pinned);

    /// What this rank has pinned beyond its share, if another has been refused its own since the last call.
    std::size_t recalled();
    void update_counters();

private:
    struct Totals {
        std::size_t shares = 0;
        std::size_t grants = 0;
        std::size_t ranks = 0;

        [[nodiscard]] std::size_t room() const { return shares - std::min(shares, grants); }
        [[nodiscard]] std::size_t overdraft() const { return grants - std::min(shares, grants); }
    };

    [[nodiscard]] Totals totals() const;
    void set_grant(std::size_t bytes);
    void vacate(Segment::Seat& seat) const;
    void vacate_seats_of_dead() const;

    const Segment& segment_;
    Segment::Seat& seat_;
    Counters& counters_;
    PinLimits limits_;
    std::size_t floor_;
    std::size_t granted_ = 0;
    std::size_t pinned_ = 0;
    std::uint64_t seen_recalls_ = 0;
};

} // namespace ibring
