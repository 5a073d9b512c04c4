// The transport holds no lock of its own. Its host wraps every call into it in `Enter`, and the body of
// every callback in `Leave`, so that no lock is held while the host's code runs.
#pragma once

#include <mutex>

namespace ibring {

struct SingleThreaded {
    struct [[maybe_unused]] Enter {
        explicit Enter(std::mutex& /*mutex*/) {}
    };
    using Leave = Enter;
};

struct MultiThreaded {
    using Enter = std::lock_guard<std::mutex>;

    class Leave {
    public:
        explicit Leave(std::mutex& mutex) : mutex_(mutex) { mutex_.unlock(); }
        ~Leave() { mutex_.lock(); }
        Leave(const Leave&) = delete;
        Leave& operator=(const Leave&) = delete;

    private:
        std::mutex& mutex_;
    };
};

} // namespace ibring
