// Lets one thread at a time into the engine.
//
// A single-threaded program pays a plain store and a load to enter, and no locked instruction. The rare side
// pays instead: the progress thread bars the gate, and has the kernel put a memory barrier into the program's
// thread (membarrier(2)) before it looks whether the program is inside. A program with threads uses a mutex.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>

namespace ibring {

class Gate {
public:
    /// `threaded` may turn true later, between two of the program's calls.
    explicit Gate(const bool& threaded) : threaded_(threaded) {}

    // The program's side.

    /// False if `enter` is needed. Must be paired with `leave_unlocked`.
    [[gnu::always_inline]] bool try_enter_unlocked() { return !threaded_ && slip_in(); }
    [[gnu::always_inline]] void leave_unlocked() { inside_.store(false, std::memory_order_release); }

    [[gnu::always_inline]] void enter() {
        if (!try_enter_unlocked()) [[unlikely]] {
            enter_slowly(true);
        }
    }
    /// False if another of the program's threads is inside.
    [[gnu::always_inline]] bool try_enter() { return try_enter_unlocked() || enter_slowly(false); }
    [[gnu::always_inline]] void leave() {
        if (locked_) [[unlikely]] {
            leave_slowly();
        } else {
            leave_unlocked();
        }
    }

    class [[nodiscard]] Entered {
    public:
        explicit Entered(Gate& gate) : gate_(gate) { gate.enter(); }
        Entered(Gate& gate, std::adopt_lock_t /*entered*/) : gate_(gate) {}
        ~Entered() { gate_.leave(); }
        Entered(const Entered&) = delete;
        Entered& operator=(const Entered&) = delete;

    private:
        Gate& gate_;
    };

    enum class Entry : std::uint8_t { any, unlocked };

    /// Goes around a callback, so that the host's code runs with nothing held.
    class [[nodiscard]] Outside {
    public:
        [[gnu::always_inline]] explicit Outside(Gate& gate, Entry how = Entry::any) : gate_(gate) {
            how == Entry::unlocked ? gate.leave_unlocked() : gate.leave();
        }
        // A program with threads has barred the gate for good by now.
        [[gnu::always_inline]] ~Outside() {
            if (!gate_.slip_in()) [[unlikely]] {
                gate_.enter_slowly(true);
            }
        }
        Outside(const Outside&) = delete;
        Outside& operator=(const Outside&) = delete;

    private:
        Gate& gate_;
    };

    /// For a look at plain numbers from any thread: holds off the progress thread, and the program's threads
    /// if it has several.
    std::unique_lock<std::mutex> hold_still() { return std::unique_lock(mutex_); }

    // The progress thread's side.

    /// Until this is called, and if the kernel refuses, every entry takes the mutex. `on_return` runs inside
    /// the gate, when the program enters after the thread has taken over.
    void admit_stand_in(std::function<void()> on_return);
    void enable_fast_entry();

    /// Owns the mutex unless the program is inside.
    std::unique_lock<std::mutex> take_over();
    /// Owns the mutex unless the program has entered since `take_over`.
    std::unique_lock<std::mutex> resume();

private:
    [[gnu::always_inline]] bool slip_in() {
        inside_.store(true, std::memory_order_relaxed);
        std::atomic_signal_fence(std::memory_order_seq_cst);
        if (!barred_.load(std::memory_order_acquire)) [[likely]] {
            return true;
        }
        leave_unlocked();
        return false;
    }
    bool enter_slowly(bool wait);
    void leave_slowly();

    std::atomic<bool> inside_ = false; ///< The program is, without the mutex.
    std::atomic<bool> barred_ = false;
    bool locked_ = false; ///< The program is inside, with the mutex.
    const bool& threaded_;
    std::atomic<bool> taken_over_ = false;
    std::mutex mutex_;
    bool needs_mutex_ = false;
    std::function<void()> on_return_;
};

} // namespace ibring
