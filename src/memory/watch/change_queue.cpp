#include "memory/watch/change_queue.hpp"

#include <thread>

namespace ibring {

void ChangeQueue::push(PageChange change) noexcept {
    std::uint64_t index = claimed_;
    do {
        if (index >= popped_ + capacity) {
            overflowed_ = true;
            wake_up_.wake();
            return;
        }
    } while (!claimed_.compare_exchange_weak(index, index + 1));
    Slot& slot = slots_[index % capacity];
    slot.change = change;
    slot.written = true;
    wake_up_.wake();
}

std::optional<PageChange> ChangeQueue::pop() noexcept {
    const std::uint64_t index = popped_;
    if (index == claimed_) {
        if (overflowed_.exchange(false)) {
            return PageChange{AddressRange::everything(), true};
        }
        return std::nullopt;
    }
    Slot& slot = slots_[index % capacity];
    // Stopping at a half-written slot would hide the finished ones behind it.
    while (!slot.written) {
        std::this_thread::yield();
    }
    const PageChange change = slot.change;
    slot.written = false;
    popped_ = index + 1;
    return change;
}

} // namespace ibring
