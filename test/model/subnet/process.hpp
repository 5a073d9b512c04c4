// What processes know of each other.
#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>

namespace model {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = std::chrono::nanoseconds;

inline constexpr std::size_t cache_line = 64;

enum class Liveness { running, stopped, gone };

/// Asks the kernel, so it is slow.
Liveness liveness_of(pid_t pid);

/// A spin lock between processes. It knows its holder, so it can be taken from one that has died.
class SharedLock {
public:
    /// Gives up after a while, since the holder may be stopped.
    [[nodiscard]] bool try_lock(pid_t self) { return take(0, self) || contend(self); }
    void unlock() { holder_.store(0, std::memory_order_release); }

private:
    bool take(pid_t from, pid_t self) {
        return holder_.compare_exchange_strong(from, self, std::memory_order_acquire);
    }
    bool contend(pid_t self);

    std::atomic<pid_t> holder_;
};

/// Wakes the thread that works for a process while its program does not poll.
class Doorbell {
public:
    void ring();
    /// Follows new work. A thread that is awake finds the work at its next tick.
    void ring_if_asleep() {
        std::atomic_signal_fence(std::memory_order_seq_cst);
        if (asleep_.load(std::memory_order_relaxed)) {
            ring();
        }
    }
    /// Ringers use no fence, so the thread must wait one more tick and look for work before it sleeps.
    void set_asleep(bool asleep) { asleep_ = asleep; }
    /// True if it rang. A time-out of zero means none.
    bool wait(Duration timeout);

private:
    std::atomic<int> rung_;
    std::atomic<bool> asleep_;
};

/// Which completions a queue will signal. The order matters: each includes the one before.
enum class Armed : std::uint8_t { no, for_solicited, for_any };

struct Process {
    alignas(cache_line) pid_t pid;
    std::atomic<bool> gone; ///< Set by whichever peer notices.
    Doorbell doorbell;
    /// For each completion queue that has a channel. The others share the first entry.
    alignas(cache_line) std::array<std::atomic<Armed>, 256> armed;
    /// Guards all of the process's verbs objects, and the reading of its inboxes.
    alignas(cache_line) SharedLock lock;
};

} // namespace model
