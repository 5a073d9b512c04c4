// Events behind a descriptor that a program can poll.
#pragma once

#include "adapter/engine.hpp"

#include <sys/eventfd.h>
#include <unistd.h>

#include <deque>
#include <mutex>

namespace model {

template <class Event>
class EventQueue {
public:
    EventQueue() = default;
    EventQueue(const EventQueue&) = delete;
    EventQueue& operator=(const EventQueue&) = delete;
    ~EventQueue() { close(descriptor_); }

    [[nodiscard]] int descriptor() const { return descriptor_; }

    void push(const Event& event) {
        events_.push_back(event);
        eventfd_write(descriptor_, 1);
    }

    /// An object's events go with it.
    void discard_if(auto belongs) { std::erase_if(events_, belongs); }

    /// Waits, unless the program has made the descriptor non-blocking, and calls `take` under the engine's
    /// lock. The caller does not hold it. False leaves the reason in errno.
    bool pop(auto take) {
        for (eventfd_t one = 0; eventfd_read(descriptor_, &one) == 0;) {
            const std::lock_guard guard(Engine::instance());
            if (!events_.empty()) {
                take(events_.front());
                events_.pop_front();
                return true;
            }
        }
        return false;
    }

private:
    int descriptor_ = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
    std::deque<Event> events_;
};

/// Destroying an object waits until the program has acknowledged every event that it took for it.
class EventsTaken {
public:
    void add(int count) { count_ += count; }
    void wait_for_none() const {
        while (count_ > 0) {
            usleep(100);
        }
    }

private:
    std::atomic<int> count_ = 0;
};

} // namespace model
