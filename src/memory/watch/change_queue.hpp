// Carries news of changed pages from any thread to the cache's.
#pragma once

#include "memory/address_range.hpp"

#include <array>
#include <atomic>
#include <optional>

namespace ibring {

struct PageChange {
    AddressRange range;
    bool unmapped = false; ///< The mapping went too, not only its pages.
};

/// Many writers and one reader. A writer may be inside munmap or free, so it never allocates or waits.
class ChangeQueue {
public:
    static constexpr std::size_t capacity = 256;

    void push(PageChange change) noexcept;

    /// Misses no change whose `push` has returned. After an overflow, says that everything was unmapped.
    std::optional<PageChange> pop() noexcept;

    [[nodiscard]] bool empty() const noexcept { return claimed_ == popped_ && !overflowed_; }

private:
    struct Slot {
        PageChange change;
        std::atomic<bool> written = false;
    };

    std::atomic<std::uint64_t> claimed_ = 0;
    std::atomic<std::uint64_t> popped_ = 0;
    std::atomic<bool> overflowed_ = false;
    std::array<Slot, capacity> slots_;
};

} // namespace ibring
