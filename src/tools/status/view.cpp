#include "tools/status/view.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace ibring::status {
namespace {

using State = RankView::State;

/// How much these counters have risen together.
std::uint64_t rise_of(const RankReport& before, const RankReport& after,
                      std::initializer_list<std::string_view> names) {
    std::uint64_t sum = 0;
    for (const auto& [name, amount] : tools::rise(before.counters, after.counters)) {
        sum += std::ranges::count(names, name) != 0 ? amount : 0;
    }
    return sum;
}

void compare_reports(RankView& view, const RankReport& before, RankReport& after) {
    const std::uint64_t interval = std::max<std::uint64_t>(after.clock - before.clock, 1);
    const auto per_second = [&](std::initializer_list<std::string_view> names) {
        return 1e3 * static_cast<double>(rise_of(before, after, names)) / static_cast<double>(interval);
    };
    view.sends_per_second = per_second({"ring_sends", "queue_sends"});
    view.receives_per_second = per_second({"ring_receives", "queue_receives"});
    view.transfer_bytes_per_second = per_second({"rail0_bytes", "rail1_bytes", "rail2_bytes", "rail3_bytes"});
    view.links_lost = rise_of(before, after, {"link_failures"});
    const bool moved = view.sends_per_second + view.receives_per_second + view.transfer_bytes_per_second +
                           per_second({"atomics", "message_atomics"}) >
                       0;
    view.state = moved                           ? State::moving
                 : after.passes != before.passes ? State::in_mpi
                 : after.passes == 0             ? State::unused
                                                 : State::outside;
    view.report = after;
    view.report.waits.clear();
    for (RankReport::Wait& wait : after.waits) {
        const auto earlier = std::ranges::find_if(before.waits, [&](const RankReport::Wait& other) {
            return other.peer == wait.peer && other.name == wait.name;
        });
        if (earlier != before.waits.end()) {
            wait.age = std::max(wait.age, earlier->age + interval);
            view.report.waits.push_back(wait);
        }
    }
}

} // namespace

std::uint64_t RankView::counter(const std::string& counter) const {
    const auto found = report.counters.find(counter);
    return found != report.counters.end() ? found->second : 0;
}

View compare(const Sample& before, Sample& after) {
    View view;
    std::map<std::string, bool> down;
    for (auto& [name, rank] : after.ranks) {
        const auto earlier = before.ranks.find(name);
        if (earlier == before.ranks.end()) {
            continue;
        }
        RankView& shown = view.ranks.emplace_back(RankView{name});
        if (rank.report && earlier->second.report) {
            compare_reports(shown, *earlier->second.report, *rank.report);
        } else {
            const RankSample& failed = rank.report ? earlier->second : rank;
            shown.state = failed.silent ? State::silent : State::unreadable;
            shown.trouble = failed.trouble;
        }
        for (const RankReport::Rail& rail : shown.report.rails) {
            down[rail.port] = down[rail.port] || rail.state == "down";
        }
    }
    for (const auto& [name, counters] : after.ports) {
        const auto earlier = before.ports.find(name);
        view.ports.push_back(
            {name, down[name], !counters.empty(),
             tools::rise(earlier != before.ports.end() ? earlier->second : counters, counters)});
    }
    return view;
}

std::string_view to_string(RankView::State state) {
    constexpr std::array names = {"moving", "in_mpi", "outside", "unused", "silent", "unreadable"};
    return names.at(static_cast<std::size_t>(state));
}

std::string duration_text(std::uint64_t milliseconds) {
    const double seconds = static_cast<double>(milliseconds) / 1e3;
    if (seconds < 120) {
        return fmt::format("{:.1f} s", seconds);
    }
    return seconds < 7200 ? fmt::format("{:.0f} min", seconds / 60) : fmt::format("{:.1f} h", seconds / 3600);
}

std::string peer_text(const RankReport::Wait& wait, std::uint64_t job) {
    if (wait.peer == RankReport::Wait::anyone) {
        return "any rank";
    }
    const std::uint64_t their_job = wait.peer >> 32U;
    return fmt::format("rank {}{}{}{}", wait.peer & UINT32_MAX,
                       their_job == job ? "" : fmt::format(" of job {}", their_job),
                       wait.host.empty() ? "" : " on ", wait.host);
}

} // namespace ibring::status
