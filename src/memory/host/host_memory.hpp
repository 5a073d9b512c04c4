// A rank's part in what its host's ranks share.
#pragma once

#include "memory/host/chunk_pool.hpp"
#include "memory/host/pin_account.hpp"

namespace ibring {

class HostMemory {
public:
    /// `note` is the ChunkPool's. Throws Error.
    HostMemory(const Segment::Terms& terms, Counters& counters, PinLimits limits, ChunkPool::Note note)
        : segment_(terms), account_(segment_, counters, limits), pool_(segment_, counters, std::move(note)) {}

    [[nodiscard]] PinAccount& account() { return account_; }
    [[nodiscard]] ChunkPool& pool() { return pool_; }

    /// Tells the other ranks that one of this rank's free lists has grown.
    void announce_growth() {
        ++segment_.header().growths;
        ++own_growths_;
    }
    /// How often other ranks have said so.
    [[nodiscard]] std::uint64_t growths_elsewhere() const { return segment_.header().growths - own_growths_; }

private:
    Segment segment_;
    PinAccount account_;
    ChunkPool pool_;
    std::uint64_t own_growths_ = 0;
};

} // namespace ibring
