#include "tools/bench/result.hpp"

#include <algorithm>
#include <numeric>

namespace ibring::bench {

Spread Spread::of(std::vector<double> samples) {
    std::ranges::sort(samples);
    const auto percentile = [&](std::size_t percent) {
        return samples[(samples.size() * percent + 99) / 100 - 1];
    };
    return {.min = samples.front(),
            .median = percentile(50),
            .mean =
                std::accumulate(samples.begin(), samples.end(), 0.0) / static_cast<double>(samples.size()),
            .p99 = percentile(99),
            .max = samples.back()};
}

} // namespace ibring::bench
