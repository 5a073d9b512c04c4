// What a run of ibring-bench found.
#pragma once

#include "tools/bench/plan.hpp"

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace ibring::bench {

/// Seconds per message.
struct Spread {
    double min = 0;
    double median = 0;
    double mean = 0;
    double p99 = 0;
    double max = 0;

    /// Nearest-rank percentiles. There must be a sample.
    static Spread of(std::vector<double> samples);
};

/// The pair with the longest median. Its layout is that of MPI_DOUBLE_INT.
struct SlowestPair {
    double seconds = 0;
    int leader = 0;
};

struct Result {
    Case what;
    std::size_t samples = 0;
    std::uint64_t messages = 0;     ///< Timed, in all pairs.
    Spread seconds;                 ///< Rank 0's pair.
    double messages_per_second = 0; ///< Each pair's median, summed.
    SlowestPair slowest;
    std::map<std::string, double> counters; ///< Per message, summed over the ranks.

    [[nodiscard]] double megabytes_per_second() const {
        return messages_per_second * static_cast<double>(what.size) / 1e6;
    }
};

/// Who ran, and over what.
struct Job {
    std::string library;
    int ranks = 0;
    std::vector<std::string> hosts; ///< Of rank 0 and its partner.
    bool over_ibring = false;
    std::string fabric;                  ///< ibring's, when it carries the messages.
    std::vector<std::string> components; ///< Open MPI's loaded point-to-point plugins, like "btl/vader".
    std::vector<std::string> rank_hosts; ///< Of every rank.
};

} // namespace ibring::bench
