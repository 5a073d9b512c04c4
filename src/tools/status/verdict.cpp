// From the states of ranks and ports to sentences.
#include "tools/status/view.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <span>

namespace ibring::status {
namespace {

using State = RankView::State;
using Ranks = std::set<std::uint64_t>;

/// "rank 3", "ranks 0-2, 5"
std::string ranks_text(const Ranks& ids) {
    std::string text = ids.size() == 1 ? "rank " : "ranks ";
    for (const std::uint64_t id : ids) {
        const bool follows = ids.contains(id - 1);
        if (!follows) {
            text += fmt::format("{}{}", id == *ids.begin() ? "" : ", ", id & UINT32_MAX);
        } else if (!ids.contains(id + 1)) {
            text += fmt::format("-{}", id & UINT32_MAX);
        }
    }
    return text;
}

std::string wait_for(const Ranks& waiters) {
    return ranks_text(waiters) + (waiters.size() == 1 ? " waits for" : " wait for");
}

/// One job's ranks on this host, and who waits for whom.
class Job {
public:
    explicit Job(std::span<const RankView> ranks) : ranks_(ranks) {
        for (const RankView& rank : ranks) {
            by_id_[rank.id()] = &rank;
            if (rank.state == State::in_mpi) {
                spinning_.insert(rank.id());
            }
        }
        for (const std::uint64_t id : spinning_) {
            for (const std::uint64_t awaited : awaited_by(id)) {
                waiters_[awaited].insert(id);
            }
        }
    }

    /// Clauses, the likeliest cause of a hang first. None if nothing is held up.
    [[nodiscard]] std::vector<std::string> troubles() const {
        std::vector<std::string> clauses;
        add_absent(clauses);
        if (clauses.empty()) {
            add_remote(clauses);
        }
        if (clauses.empty()) {
            add_deadlock(clauses);
        }
        return clauses;
    }

    [[nodiscard]] std::string calm() const {
        const auto any = [&](State state) {
            return std::ranges::count(ranks_, state, &RankView::state) != 0;
        };
        if (any(State::moving)) {
            return "messages are moving, and no rank here is held up";
        }
        if (any(State::in_mpi)) {
            return "nothing passes through ibring, and no rank here is seen to be held up; they may be "
                   "talking by shared memory";
        }
        return any(State::outside) ? "every rank here is outside MPI, so none waits for the network"
                                   : "no rank here has used ibring, as when all their peers are on this host";
    }

private:
    /// Whom this rank waits for, directly or through other ranks here that wait.
    [[nodiscard]] Ranks awaited_by(std::uint64_t first) const {
        Ranks found;
        for (std::vector<std::uint64_t> open{first}; !open.empty();) {
            const RankView& rank = *by_id_.at(open.back());
            open.pop_back();
            for (const RankReport::Wait& wait : rank.report.waits) {
                if (wait.peer != RankReport::Wait::anyone && found.insert(wait.peer).second &&
                    spinning_.contains(wait.peer)) {
                    open.push_back(wait.peer);
                }
            }
        }
        return found;
    }

    /// A blocking send, a lock or a wildcard receive names no peer. If nothing moves, they wait for the
    /// absent.
    [[nodiscard]] Ranks waiters_for(std::uint64_t absent) const {
        const auto named = waiters_.find(absent);
        const bool any_moves = std::ranges::count(ranks_, State::moving, &RankView::state) != 0;
        Ranks waiters = named != waiters_.end() ? named->second : Ranks();
        for (const std::uint64_t id : any_moves ? Ranks() : spinning_) {
            const auto is_absent_or_remote = [&](std::uint64_t other) { return !spinning_.contains(other); };
            if (std::ranges::none_of(awaited_by(id), is_absent_or_remote)) {
                waiters.insert(id);
            }
        }
        return waiters;
    }

    void add_absent(std::vector<std::string>& clauses) const {
        // Ranks that are away and hold up the same others are named together.
        std::map<Ranks, Ranks> away_by_waiters;
        for (const RankView& rank : ranks_) {
            const bool unheard = rank.state == State::silent || rank.state == State::unreadable;
            const Ranks waiters = unheard || rank.state == State::outside ? waiters_for(rank.id()) : Ranks();
            if (unheard) {
                clauses.push_back(fmt::format(
                    "rank {} (process {}): {}{}", rank.name.rank, rank.name.process, rank.trouble,
                    waiters.empty() || rank.state != State::silent ? "" : "; " + wait_for(waiters) + " it"));
            } else if (!waiters.empty()) {
                away_by_waiters[waiters].insert(rank.id());
            }
        }
        for (const auto& [waiters, away] : away_by_waiters) {
            const RankView& latest = *by_id_.at(
                std::ranges::min(away, {}, [&](std::uint64_t id) { return by_id_.at(id)->report.away; }));
            const std::string who = away.size() == 1 ? fmt::format("rank {} (process {}), which has",
                                                                   latest.name.rank, latest.name.process)
                                                     : ranks_text(away) + ", which have";
            clauses.push_back(fmt::format("{} {} been outside MPI for {}", wait_for(waiters), who,
                                          duration_text(latest.report.away)));
        }
    }

    void add_remote(std::vector<std::string>& clauses) const {
        const RankReport::Wait* most_awaited = nullptr;
        for (const std::uint64_t id : spinning_) {
            for (const RankReport::Wait& wait : by_id_.at(id)->report.waits) {
                if (waiters_.contains(wait.peer) && !by_id_.contains(wait.peer) &&
                    (most_awaited == nullptr ||
                     waiters_.at(wait.peer).size() > waiters_.at(most_awaited->peer).size())) {
                    most_awaited = &wait;
                }
            }
        }
        if (most_awaited != nullptr) {
            clauses.push_back(fmt::format("{} {}; run ibring-status on that rank's host",
                                          wait_for(waiters_.at(most_awaited->peer)),
                                          peer_text(*most_awaited, ranks_.front().name.job)));
        }
    }

    void add_deadlock(std::vector<std::string>& clauses) const {
        Ranks circle;
        for (const auto& [awaited, waiters] : waiters_) {
            if (waiters.contains(awaited)) {
                circle.insert(awaited);
            }
        }
        if (!circle.empty()) {
            clauses.push_back(fmt::format("{} {}, and ibring moves nothing: the program may have deadlocked",
                                          wait_for(circle), circle.size() == 1 ? "itself" : "each other"));
        }
    }

    std::span<const RankView> ranks_;
    std::map<std::uint64_t, const RankView*> by_id_;
    Ranks spinning_;
    std::map<std::uint64_t, Ranks> waiters_; ///< By the rank that they wait for.
};

std::vector<std::string> network_troubles(const View& view) {
    std::vector<std::string> clauses;
    for (const PortView& port : view.ports) {
        if (port.is_down) {
            clauses.push_back(fmt::format("port {} is down", port.name));
        } else if (!port.risen.empty()) {
            clauses.push_back(fmt::format("packets are being lost or damaged on the way through port {} ({})",
                                          port.name, tools::as_text(port.risen)));
        }
    }
    std::set<std::string> degraded;
    Ranks losing;
    for (const RankView& rank : view.ranks) {
        for (const RankReport::Link& link : rank.report.links) {
            if (link.state == "degraded" && degraded.insert(link.port).second) {
                clauses.push_back(fmt::format(
                    "a path from port {} drops packets of full size; run ibring-check", link.port));
            }
        }
        if (rank.links_lost != 0) {
            losing.insert(rank.id());
        }
    }
    if (!losing.empty()) {
        clauses.push_back(fmt::format("links of {} have just failed", ranks_text(losing)));
    }
    return clauses;
}

} // namespace

void judge(View& view) {
    const auto say = [&](std::string clause) {
        clause.front() = static_cast<char>(std::toupper(clause.front()));
        view.verdict.push_back(clause + '.');
    };
    for (const std::string& clause : network_troubles(view)) {
        say(clause);
        view.has_trouble = true;
    }
    if (view.ranks.empty()) {
        say("no rank of yours is running ibring on this host");
        return;
    }
    const bool several_jobs = view.ranks.front().name.job != view.ranks.back().name.job;
    for (auto first = view.ranks.cbegin(); first != view.ranks.cend();) {
        const auto last = std::find_if(
            first, view.ranks.cend(), [&](const RankView& rank) { return rank.name.job != first->name.job; });
        const std::string where = several_jobs ? fmt::format("in job {}, ", first->name.job) : "";
        const Job job({first, last});
        const std::vector<std::string> troubles = job.troubles();
        for (const std::string& clause : troubles.empty() ? std::vector{job.calm()} : troubles) {
            say(where + clause);
        }
        view.has_trouble = view.has_trouble || !troubles.empty();
        first = last;
    }
}

} // namespace ibring::status
