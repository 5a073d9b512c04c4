// What has happened between two samples.
#pragma once

#include "tools/status/sample.hpp"

namespace ibring::status {

struct RankView {
    enum class State {
        moving,  ///< Its messages or transfers went on.
        in_mpi,  ///< It polled all along, and ibring moved nothing.
        outside, ///< It never polled, and ibring moved nothing.
        unused,  ///< It has never polled ibring, as when all its peers are on this host.
        silent,
        unreadable,
    };

    SocketName name;
    State state = State::silent;
    std::string trouble; ///< When silent or unreadable.
    /// The latest. Its waits are those that have lasted through the interval, with their ages so far.
    RankReport report;
    double sends_per_second = 0;
    double receives_per_second = 0;
    double transfer_bytes_per_second = 0;
    std::uint64_t links_lost = 0; ///< In the interval.

    [[nodiscard]] std::uint64_t id() const { return name.job << 32U | name.rank; }
    [[nodiscard]] std::uint64_t counter(const std::string& counter) const;
};

struct PortView {
    std::string name;
    bool is_down = false;
    bool has_counters = false;
    tools::PortCounters risen;
};

struct View {
    std::vector<RankView> ranks; ///< By job, and then by rank.
    std::vector<PortView> ports;
    std::vector<std::string> verdict; ///< Sentences.
    bool has_trouble = false;
};

/// Ranks that only one of the samples has are left out. Raises the ages of the lasting waits in `after`, so
/// that they add up from one view to the next.
View compare(const Sample& before, Sample& after);

/// Fills in the verdict.
void judge(View& view);

std::string_view to_string(RankView::State state);

// Words that the verdict and the table share.

/// "3.2 s", "14 min"
std::string duration_text(std::uint64_t milliseconds);
/// "rank 5 on node7", as a rank of `job` would put it.
std::string peer_text(const RankReport::Wait& wait, std::uint64_t job);

/// With `all_links`, a line for each link.
std::string as_text(const View& view, bool all_links);
std::string as_json(const View& view);

} // namespace ibring::status
