// The rank's pinned memory, with the watch that keeps its cache fresh.
#pragma once

#include "mca/job.hpp"
#include "memory/pinned_memory.hpp"

namespace ibring::mca {

class WatchedMemory : public PinnedMemory {
public:
    /// The locked-memory limit applies only if the registrar `pins_pages`. Throws Error.
    WatchedMemory(Registrar& registrar, bool pins_pages, const Job& job);
    ~WatchedMemory();
    WatchedMemory(const WatchedMemory&) = delete;
    WatchedMemory& operator=(const WatchedMemory&) = delete;

    [[nodiscard]] WatchMode mode() const { return mode_; }

private:
    WatchedMemory(Registrar& registrar, PinLimits limits, const Job& job, WatchChoice choice);

    WatchMode mode_;
};

} // namespace ibring::mca
