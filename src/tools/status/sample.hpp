// One look at this user's ranks on this host, and at their ports.
#pragma once

#include "status/listener.hpp"
#include "status/rank_report.hpp"
#include "tools/port_counters.hpp"

#include <chrono>

namespace ibring::status {

struct RankSample {
    std::optional<RankReport> report;
    std::string trouble; ///< Why there is none.
    bool silent = false; ///< It gave no answer at all, as opposed to one that cannot be read.
};

struct Sample {
    std::map<SocketName, RankSample> ranks;
    std::map<std::string, tools::PortCounters> ports;
};

/// Asks every rank that is, or descends from, one of `ancestors`; all of them if that is empty.
Sample take_sample(const std::vector<pid_t>& ancestors, std::chrono::milliseconds patience);

} // namespace ibring::status
