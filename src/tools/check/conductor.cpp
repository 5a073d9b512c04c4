#include "tools/check/conductor.hpp"

#include "tools/check/schedule.hpp"

#include <fmt/format.h>

namespace ibring::check {
namespace {

/// Any lower number is the index of the member to meet.
enum Order : std::uint64_t { report_host = UINT64_MAX - 2, assist_tuning, leave };

std::vector<Host> gather_hosts(Team& team, const Member& self) {
    std::vector<Host> hosts;
    for (std::size_t member = 0; member < team.size(); ++member) {
        if (member != 0) {
            team.send_order(member, report_host);
        }
        const auto host = decode<Host>(member == 0 ? encode(self.host()) : team.receive(member));
        hosts.push_back(
            host.value_or(Host{.name = fmt::format("host number {}", member),
                               .troubles = {"its ibring-check is of a release that this one cannot read"}}));
    }
    return hosts;
}

/// The measurements of each pair of the round.
std::vector<std::vector<Measurement>> run_round(Team& team, Member& self, const Round& round) {
    Message own;
    for (const auto& [first, second] : round) {
        team.send_order(second, first);
        if (first != 0) {
            team.send_order(first, second);
        }
    }
    for (const auto& [first, second] : round) {
        if (first == 0) {
            own = encode(self.meet(second));
        }
    }
    std::vector<std::vector<Measurement>> all;
    for (const auto& [first, second] : round) {
        auto paths = decode<std::vector<Measurement>>(first == 0 ? own : team.receive(first));
        const auto strays = [&, pair = std::pair(first, second)](const Measurement& path) {
            return std::pair<std::size_t, std::size_t>(std::minmax(path.reader, path.source)) != pair;
        };
        if (!paths || std::ranges::any_of(*paths, strays)) {
            paths = {{.reader = first, .source = second, .fault = "their report is malformed"}};
        }
        all.push_back(*paths);
    }
    return all;
}

} // namespace

Results conduct(Team& team, Member& self, const Criteria& criteria,
                const std::function<void(const std::string&)>& progress) {
    Results results{gather_hosts(team, self)};
    std::vector<std::size_t> fit;
    for (std::size_t member = 0; member < team.size(); ++member) {
        if (!results.hosts[member].ports.empty()) {
            fit.push_back(member);
        }
    }
    const std::vector<Round> rounds = all_pairs(fit);
    for (std::size_t number = 0; number < rounds.size(); ++number) {
        progress(fmt::format("round {} of {}", number + 1, rounds.size()));
        for (const std::vector<Measurement>& paths : run_round(team, self, rounds[number])) {
            results.measurements.insert(results.measurements.end(), paths.begin(), paths.end());
        }
    }
    for (Round round = next_retests(results, criteria); !round.empty();
         round = next_retests(results, criteria)) {
        progress(fmt::format("testing {} and {} again{}", results.hosts[round[0].first].name,
                             results.hosts[round[0].second].name,
                             round.size() > 1 ? fmt::format(", and {} more", round.size() - 1) : ""));
        const auto again = run_round(team, self, round);
        for (std::size_t pair = 0; pair < round.size(); ++pair) {
            merge_retest(results.measurements, round[pair], again[pair]);
        }
    }
    results.hosts = gather_hosts(team, self); // Now with their error counters.
    return results;
}

std::vector<Traits> conduct_tuning(Team& team, Member& self) {
    team.send_order(1, assist_tuning);
    return self.tune(1);
}

void dismiss(Team& team) {
    for (std::size_t member = 1; member < team.size(); ++member) {
        team.send_order(member, leave);
    }
}

void follow_orders(Team& team, Member& self) {
    for (std::uint64_t order = team.receive_order(); order != leave; order = team.receive_order()) {
        if (order == report_host) {
            team.send(0, encode(self.host()));
        } else if (order == assist_tuning) {
            self.assist_tuning(0);
        } else if (const std::vector<Measurement> paths = self.meet(order); team.index() < order) {
            team.send(0, encode(paths));
        }
    }
}

} // namespace ibring::check
