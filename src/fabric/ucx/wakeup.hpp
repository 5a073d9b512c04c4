// One descriptor that a thread can sleep on until the worker needs progress.
#pragma once

#include "common/owned.hpp"
#include "fabric/ucx/worker.hpp"

#include <chrono>

namespace ibring::ucx {

/// UCX's own event descriptor, and a timer for what UCX gives no event for.
class Wakeup {
public:
    /// Throws Error.
    explicit Wakeup(const Worker& worker);

    [[nodiscard]] int descriptor() const { return epoll_.get(); }

    /// Consumes earlier wake-ups and asks UCX for the next. Runs UCX's progress.
    void arm();
    void wake_now();
    /// Does nothing if the timer is already running. `arm` stops it.
    void wake_after(std::chrono::microseconds delay);

private:
    void set_timer(std::chrono::microseconds delay);

    const Worker& worker_;
    OwnedDescriptor epoll_;
    OwnedDescriptor timer_;
    bool timer_running_ = false;
};

} // namespace ibring::ucx
