// What the simulator measures: memory at scale, and the pipeline's overlap. Rank 0 has the default settings.
#pragma once

#include "ibring/fabric.hpp"

namespace ibring::sim {

struct SparseJob {
    std::size_t pinned_peak;
    double heap_per_silent_peer;
};
/// Rank 0 adds all `ranks` as peers, and exchanges messages with `neighbours` of them.
SparseJob measure_sparse_job(std::size_t ranks, std::size_t neighbours);

struct DenseJob {
    std::size_t pinned_peak;
    double fabric_calls_per_idle_pass;
    double nanoseconds_per_idle_pass; ///< Real time, on this machine.
};
/// Rank 0 exchanges messages with all its `peers`, and then falls idle.
DenseJob measure_dense_job(std::size_t peers);

struct Crowd {
    std::size_t queue_pairs; ///< The most that rank 0 had at once.
    std::size_t pinned_peak;
    double heap_per_quiet_peer;
    double nanoseconds_per_message; ///< Real time, on this machine.
};
/// Rank 0 exchanges one small message with each of `peers` ranks, `at_once` of which are alive at a time.
Crowd measure_crowd(std::size_t peers, std::size_t at_once);

struct Gather {
    std::uint64_t most_stalls; ///< Of any one sender: datagrams sent again, and sends that found no receive.
    std::size_t pinned_before;
    std::size_t pinned_peak;
    std::size_t pinned_after; ///< Some seconds later.
};
/// Every other rank sends rank 0 one message, all at the same moment.
Gather measure_gather(std::size_t senders, std::size_t length);

struct Overlap {
    Time fresh;
    Time reused;

    [[nodiscard]] double bandwidth_ratio() const {
        return static_cast<double>(reused.count()) / static_cast<double>(fresh.count());
    }
};
/// One get, from the owner's offer to the reader's completion. Both ends pin memory only as fast as the wire,
/// and spend a twentieth of that again on unpinning it.
Overlap measure_overlap(std::size_t length, std::size_t pipeline_depth);

} // namespace ibring::sim
