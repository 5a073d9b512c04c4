// The chunks from which the free lists of a host's ranks grow, and to which they shrink.
#pragma once

#include "ibring/counters.hpp"
#include "memory/host/segment.hpp"
#include "topology/topology.hpp"

#include <optional>

namespace ibring {

class ChunkPool;

/// Pages of the pool, which only this rank has mapped. Unless they are handed back, nobody gets them again.
class PoolChunk {
public:
    explicit operator bool() const { return place_ != nullptr; }
    [[nodiscard]] std::byte* data() const { return pages_.get(); }

    /// For any rank to take. The pages must be deregistered, with no request left that names them.
    void hand_back();

private:
    friend class ChunkPool;

    struct Retire {
        std::size_t index;
        void operator()(ChunkPool* pool) const;
    };

    std::unique_ptr<ChunkPool, Retire> place_;
    AnonymousPages pages_;
};

/// Not thread-safe within a rank. It must outlive its chunks.
class ChunkPool {
public:
    using Note = std::function<void(const Error&)>;

    /// One rank of the host calls `note`, once, if the file system runs out of space.
    ChunkPool(const Segment& segment, Counters& counters, Note note)
        : segment_(segment), counters_(counters), note_(std::move(note)) {}
    ChunkPool(const ChunkPool&) = delete;
    ChunkPool& operator=(const ChunkPool&) = delete;
    ~ChunkPool();

    /// Zeroed pages on a NUMA node. `length` is in whole pages. Empty while the pool is at its maximum, or
    /// the file system is full.
    PoolChunk take(std::size_t length, int node, Topology& topology);

    /// Called about once a second. Returns to the kernel, down to the pool's minimum, what has lain idle
    /// since the call before.
    void review();

    /// In use and idle, by all ranks.
    [[nodiscard]] std::size_t size() const;

private:
    friend class PoolChunk;
    using Place = Segment::Place;

    struct Claim {
        std::size_t index = 0;
        Place before;
    };

    std::optional<Claim> claim(std::size_t length, int node);
    [[nodiscard]] std::optional<Claim> best_fit(std::size_t length, int node) const;
    bool make_room();
    void hand_back(std::size_t index);
    /// Takes over a place that was `seen` so, and gives its pages to the kernel. False if it has changed.
    bool clear(std::size_t index, Place seen, Place::State after);
    void clear_places_of_dead();

    const Segment& segment_;
    Counters& counters_;
    Note note_;
    unsigned reviews_due_ = 0;
};

} // namespace ibring
