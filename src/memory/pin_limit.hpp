// How much a rank may pin when the user has not said.
#pragma once

#include "ibring/settings.hpp"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace ibring {

/// The remedy for every shortage of pinned memory.
inline constexpr std::string_view raise_pin_limit =
    "raise the locked-memory limit (ulimit -l), and btl_ibring_pinned_limit if it is set";

/// RLIMIT_MEMLOCK in bytes, or nothing if it is unlimited or this process is exempt.
[[nodiscard]] std::optional<std::size_t> locked_memory_limit();

/// The least memory limit of this process's control group and those above it, in either version of cgroups.
/// Pinned pages count against it and cannot be reclaimed. `process` is a folder like /proc/self.
[[nodiscard]] std::optional<std::size_t> cgroup_memory_limit(const std::string& process = "/proc/self");

/// This rank's share of half the host's memory, or of half its control group's limit if that is less.
[[nodiscard]] std::size_t share_of_host_memory(std::size_t ranks_on_host);

/// That share, or the locked-memory limit if it is less.
[[nodiscard]] std::size_t default_pin_limit(std::size_t ranks_on_host);

struct PinLimits {
    std::size_t share = 0;   ///< This rank's part of the host's budget.
    std::size_t ceiling = 0; ///< The most that it may pin by borrowing from other ranks.

    /// The locked-memory limit applies only to a fabric that `pins_pages`.
    [[nodiscard]] static PinLimits of(const Settings& settings, std::size_t ranks_on_host, bool pins_pages);

    /// What it may pin without borrowing.
    [[nodiscard]] std::size_t own() const { return std::min(share, ceiling); }
};

} // namespace ibring
