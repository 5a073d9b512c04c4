// A descriptor that another thread can sleep on, and that costs nothing while nobody asks to be woken.
#pragma once

#include "common/owned.hpp"

#include <atomic>

namespace ibring {

class WakeUp {
public:
    /// Takes over a descriptor from `open`. With -1 it wakes nobody.
    explicit WakeUp(int descriptor) : descriptor_(descriptor) {}

    /// A new non-blocking eventfd. Throws Error.
    [[nodiscard]] static int open();

    [[nodiscard]] int descriptor() const { return descriptor_.get(); }

    /// Consumes earlier wake-ups, and lets the next `wake` through.
    void arm();

    /// Makes the descriptor readable if it was armed. Safe on any thread, even inside munmap or free.
    void wake() noexcept;

private:
    OwnedDescriptor descriptor_;
    std::atomic<bool> armed_ = false;
};

} // namespace ibring
