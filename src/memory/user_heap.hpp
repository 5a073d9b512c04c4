// The blocks that MPI_Alloc_mem hands out.
#pragma once

#include "ibring/error.hpp"
#include "memory/pin.hpp"
#include "memory/pool/anonymous_pages.hpp"
#include "topology/topology.hpp"

#include <map>

namespace ibring {

class PinnedMemory;

/// Memory near this process that stays registered on every rail, so transfers within it need no watch.
class UserHeap {
public:
    UserHeap(PinnedMemory& memory, Topology& topology, Log log)
        : memory_(memory), topology_(topology), log_(std::move(log)) {}
    UserHeap(const UserHeap&) = delete;
    UserHeap& operator=(const UserHeap&) = delete;
    ~UserHeap();

    /// Throws Error with the amount needed.
    void* allocate(std::size_t length, std::size_t alignment);
    void free(void* base);

    /// The pin of the block that holds these bytes, if there is one.
    [[nodiscard]] Pin find(AddressRange range) const;

private:
    struct Block {
        AnonymousPages pages;
        Pin pin;
    };

    PinnedMemory& memory_;
    Topology& topology_;
    Log log_;
    std::map<std::byte*, Block> blocks_;
};

} // namespace ibring
