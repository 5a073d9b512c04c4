// What a seed decides before anything runs.
#pragma once

#include "sim/cluster/process.hpp"

#include <string>

namespace ibring::sim {

/// Relative frequencies of what a rank does.
struct Mix {
    std::uint64_t messages;
    std::uint64_t rendezvous;
    std::uint64_t window_transfers;
    std::uint64_t atomics;
    std::uint64_t bad_requests;
};

enum class Pattern { any_to_any, many_to_one, one_to_many, shifting };

struct Plan {
    explicit Plan(Random& random);
    [[nodiscard]] std::string describe() const;
    /// Nothing happens that the protocol needs a timer for.
    [[nodiscard]] bool calm() const;
    [[nodiscard]] bool loses_links() const;

    Model model;
    std::vector<ProcessSpec> ranks;

    Mix mix{};
    Pattern pattern = Pattern::any_to_any;
    std::uint64_t actions = 0;        ///< For each rank.
    std::uint64_t longest_burst = 0;  ///< Actions between two passes.
    std::uint64_t busy_callbacks = 0; ///< One in this many sends, polls or takes its time.
    std::uint64_t phases = 1;         ///< The job falls quiet between them.

    std::uint64_t link_faults = 0;
    std::uint64_t pauses = 0;
    Time longest_pause{};
    std::uint64_t deaths = 0;
    std::uint64_t early_leavers = 0;
};

} // namespace ibring::sim
