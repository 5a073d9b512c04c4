// One host's part in a check.
#pragma once

#include "tools/check/prober.hpp"
#include "tools/check/team.hpp"
#include "tools/check/traits.hpp"
#include "tools/info/findings.hpp"

namespace ibring::check {

class Member {
public:
    /// Starts the host's rails as a job would. If it cannot, `host` says why, and has no ports.
    Member(Team& team, info::Findings findings, Time duration);
    Member(const Member&) = delete;
    Member& operator=(const Member&) = delete;
    ~Member() { team_.while_waiting(nullptr); }

    /// With the error counters that have risen so far.
    [[nodiscard]] Host host() const;

    /// Tests every path to a partner that calls this too. The member with the lower index gets the results.
    std::vector<Measurement> meet(std::size_t partner);

    /// Measures each kind of adapter here, while the partner calls `assist_tuning`.
    std::vector<Traits> tune(std::size_t partner);
    void assist_tuning(std::size_t partner);

private:
    Card swap_cards(std::size_t partner);
    std::vector<Measurement> lead(std::size_t partner, const Card& card);
    void follow(std::size_t partner, const Card& card);
    Measurement measure(std::size_t partner, const Card& card, Route route);
    std::string crossing(std::size_t partner, const Card& card, Route failed,
                         const std::vector<Route>& routes);

    Team& team_;
    verbs::Discovery discovery_;
    Host host_;
    std::vector<tools::PortCounters> counters_at_start_; ///< By rail.
    std::unique_ptr<Prober> prober_;
};

} // namespace ibring::check
