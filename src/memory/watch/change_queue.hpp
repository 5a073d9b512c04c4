// Carries news of changed pages from any thread to the cache's.
#pragma once

#include "memory/address_range.hpp"
#include "memory/watch/wake_up.hpp"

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

    /// `wake_descriptor` is from WakeUp::open, or -1 if nobody will sleep on this queue.
    explicit ChangeQueue(int wake_descriptor = -1) : wake_up_(wake_descriptor) {}

    [[nodiscard]] WakeUp& wake_up() { return wake_up_; }
    [[nodiscard]] const WakeUp& wake_up() const { return wake_up_; }

    void push(PageChange change) noexcept;

    /// Misses no change whose `push` has returned. After an overflow, says that everything was unmapped.
    std::optional<PageChange> pop() noexcept;

    [[nodiscard]] bool empty() const noexcept { return claimed_ == popped_ && !overflowed_; }

private:
    struct Slot {
        PageChange change;
        std::atomic<bool> written = false;
    };

    WakeUp wake_up_;
    std::atomic<std::uint64_t> claimed_ = 0;
    std::atomic<std::uint64_t> popped_ = 0;
    std::atomic<bool> overflowed_ = false;
    std::array<Slot, capacity> slots_;
};

} // namespace ibring
