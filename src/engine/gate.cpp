#include "engine/gate.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace ibring {
namespace {

bool membarrier(int command) {
    return syscall(SYS_membarrier, command, 0, 0) == 0;
}

} // namespace

bool Gate::enter_slowly(bool wait) {
    // This comes first, so that the thread does not take the mutex again ahead of us.
    const bool returns = taken_over_.exchange(false);
    std::unique_lock lock(mutex_, std::defer_lock);
    if (wait || returns || !threaded_) {
        lock.lock();
    } else if (!lock.try_lock()) {
        return false;
    }
    if (taken_over_.exchange(false) || returns) {
        on_return_();
    }
    if (threaded_ || needs_mutex_) {
        locked_ = true;
        barred_.store(true, std::memory_order_relaxed);
        lock.release();
    } else {
        inside_.store(true, std::memory_order_relaxed);
        barred_.store(false, std::memory_order_relaxed);
    }
    return true;
}

void Gate::leave_slowly() {
    locked_ = false;
    mutex_.unlock();
}

void Gate::admit_stand_in(std::function<void()> on_return) {
    on_return_ = std::move(on_return);
    needs_mutex_ = true;
    barred_ = true;
}

// Registering takes the kernel some milliseconds, so the thread does it and not MPI_Init.
void Gate::enable_fast_entry() {
    const bool available = membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
    const std::lock_guard lock(mutex_);
    needs_mutex_ = !available;
}

std::unique_lock<std::mutex> Gate::take_over() {
    std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) {
        return lock;
    }
    if (!barred_.exchange(true)) {
        // After this, either the program has seen the bar, or we see that it is inside.
        if (!membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) || inside_.load(std::memory_order_acquire)) {
            barred_ = false;
            return {};
        }
    }
    taken_over_ = true;
    return lock;
}

std::unique_lock<std::mutex> Gate::resume() {
    if (!taken_over_) {
        return {};
    }
    std::unique_lock lock(mutex_);
    return taken_over_ ? std::move(lock) : std::unique_lock<std::mutex>();
}

} // namespace ibring
