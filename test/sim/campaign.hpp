// Runs many seeds. They run in a child process, so a crash or an endless loop is just a failed seed.
#pragma once

#include "ibring/counters.hpp"

#include <cstdint>

namespace ibring::sim {

struct CampaignResult {
    std::uint64_t failures = 0;
    Counters totals; ///< Of the seeds that passed.
};

/// Prints each seed that fails.
CampaignResult run_campaign(std::uint64_t first_seed, std::uint64_t seeds, bool verbose);

} // namespace ibring::sim
