// Watches all links from above: finds those that have been used or have news, and picks the idlest to be
// closed when a new one is wanted.
#pragma once

#include "protocol/peer/session.hpp"

#include <unordered_map>

namespace ibring {

class LinkKeeper {
public:
    LinkKeeper(Rails& rails, Scheduler& scheduler, LinkBudget& budget)
        : rails_(rails), scheduler_(scheduler), budget_(budget) {}

    /// Rings carry messages with no event and no timer, so this is how their sessions come to be watched.
    void sweep(Time now);

    [[nodiscard]] bool is_link_wanted() const {
        return budget_.has_demand() ||
               (scheduler_.waiters({Resource::link_budget}) != 0 && budget_.is_full());
    }
    /// Asks the peer of one link to close it, if one can be spared.
    void make_room(Time now);

private:
    struct Record {
        std::uint64_t seen_use = 0;
        Time last_used{};
        std::optional<Time> closing_since;
    };

    Record& record_of(const Link& link);

    Rails& rails_;
    Scheduler& scheduler_;
    LinkBudget& budget_;
    std::unordered_map<LinkId, Record> records_;
};

} // namespace ibring
