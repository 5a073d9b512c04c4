#include "tools/status/view.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace ibring::status {
namespace {

using State = RankView::State;

/// "950", "12.3k", "4.1M"
std::string short_number(double value) {
    if (value < 1e3) {
        return fmt::format("{:.0f}", value);
    }
    return value < 1e6 ? fmt::format("{:.1f}k", value / 1e3) : fmt::format("{:.1f}M", value / 1e6);
}

std::string state_text(const RankView& rank) {
    switch (rank.state) {
    case State::in_mpi:
        return "in MPI, quiet " + duration_text(rank.report.quiet);
    case State::outside:
        return "OUTSIDE MPI " + duration_text(rank.report.away);
    default:
        return std::string(to_string(rank.state));
    }
}

/// "6 open, 1 opening"
std::string links_text(const RankReport& report) {
    std::map<std::string, std::size_t> by_state;
    for (const RankReport::Link& link : report.links) {
        ++by_state[link.state];
    }
    std::string text;
    for (const auto& [state, count] : by_state) {
        text += fmt::format("{}{} {}", text.empty() ? "" : ", ", count, state);
    }
    return text.empty() ? "none" : text;
}

std::string row(const auto&... cells) {
    const std::string line = fmt::format("{:>6} {:>8}  {:<23}{:>7}{:>7}{:>8}{:>8}{:>6}  {}", cells...);
    return line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
}

std::string rank_lines(const RankView& rank, bool all_links) {
    constexpr std::size_t waits_shown = 3;
    const RankReport& report = rank.report;
    if (!rank.trouble.empty()) {
        return fmt::format("{:>6} {:>8}  {}\n", rank.name.rank, rank.name.process, rank.trouble);
    }
    std::string text =
        row(rank.name.rank, rank.name.process, state_text(rank), short_number(rank.sends_per_second),
            short_number(rank.receives_per_second), short_number(rank.transfer_bytes_per_second / 1e6),
            fmt::format("{:.1f}", static_cast<double>(rank.counter("pinned_bytes")) / (1 << 20)),
            report.peers, links_text(report));
    const auto detail = [&](const std::string& words) { text += fmt::format("{:19}{}\n", "", words); };
    const std::size_t shown = all_links ? report.waits.size() : std::min(report.waits.size(), waits_shown);
    for (std::size_t index = 0; index < shown; ++index) {
        const RankReport::Wait& wait = report.waits[index];
        detail(fmt::format("waits for {}: {}, for {} or more", peer_text(wait, rank.name.job), wait.what,
                           duration_text(wait.age)));
    }
    if (shown < report.waits.size()) {
        detail(fmt::format("and for {} more", report.waits.size() - shown));
    }
    for (const RankReport::Link& link : report.links) {
        if (all_links || link.state != "open") {
            detail(fmt::format("link to {} on {}: {}", peer_text({link.peer}, rank.name.job), link.port,
                               link.state));
        }
    }
    return text;
}

std::string job_heading(const View& view, std::uint64_t job) {
    const auto known = std::ranges::find_if(
        view.ranks, [&](const RankView& rank) { return rank.name.job == job && rank.trouble.empty(); });
    std::string text = fmt::format("Job {}", job);
    if (known != view.ranks.end()) {
        text += fmt::format(": {} on {}, ibring {}, rails", known->report.program, known->report.host,
                            known->report.release);
        for (const RankReport::Rail& rail : known->report.rails) {
            text += " " + rail.port;
        }
    }
    return text + '\n' + row("", "", "", "sends", "recvs", "RDMA", "pinned", "", "") +
           row("rank", "process", "state", "/s", "/s", "MB/s", "MiB", "peers", "links");
}

} // namespace

std::string as_text(const View& view, bool all_links) {
    std::string text;
    for (std::size_t index = 0; index < view.ranks.size(); ++index) {
        const RankView& rank = view.ranks[index];
        if (index == 0 || view.ranks[index - 1].name.job != rank.name.job) {
            text += (index == 0 ? "" : "\n") + job_heading(view, rank.name.job);
        }
        text += rank_lines(rank, all_links);
    }
    text += view.ports.empty() ? "" : "\n";
    for (const PortView& port : view.ports) {
        text += fmt::format("Port {}: {}, {}\n", port.name, port.is_down ? "DOWN" : "up",
                            !port.has_counters   ? "and the kernel shows no error counters"
                            : port.risen.empty() ? "no new errors"
                                                 : tools::as_text(port.risen));
    }
    text += view.ranks.empty() ? "" : "\n";
    for (const std::string& sentence : view.verdict) {
        text += sentence + '\n';
    }
    return text;
}

} // namespace ibring::status
