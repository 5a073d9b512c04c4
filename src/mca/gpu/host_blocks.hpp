// The host memory that GPU data passes through.
#pragma once

#include "ibring/settings.hpp"

#include <memory>
#include <vector>

namespace ibring::mca {

class Module;

struct HostBlock {
    std::byte* data = nullptr;             ///< Null if there is no block.
    std::unique_ptr<std::byte[]> unpinned; ///< Owns `data`, unless that is one of the pinned blocks.
};

/// Not thread-safe. The caller does not hold the module's lock.
class HostBlocks {
public:
    /// A copy to or from a GPU has a fixed cost of some microseconds, and 1 MiB takes 40 on a 200 Gb/s wire.
    static constexpr std::size_t block_size = mib;

    explicit HostBlocks(Module& module);
    HostBlocks(const HostBlocks&) = delete;
    HostBlocks& operator=(const HostBlocks&) = delete;
    ~HostBlocks();

    /// Pinned for the adapter and for the GPU. None when all are in use and no more may be pinned.
    HostBlock take_pinned();
    static HostBlock make_unpinned(std::size_t length);
    void give_back(HostBlock block);

private:
    void grow();

    Module& module_;
    std::size_t most_;
    std::size_t pinned_ = 0; ///< The module's memory owns them.
    std::vector<std::byte*> idle_;
    std::vector<std::byte*> known_to_gpu_;
};

} // namespace ibring::mca
