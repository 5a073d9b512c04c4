#include "fabric/ucx/wakeup.hpp"

#include "ibring/error.hpp"

#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <cerrno>
#include <system_error>

namespace ibring::ucx {
namespace {

// UCX answers "busy" once for each source that holds an old wake-up: its signal, its keepalive timer, and
// each shared-memory transport.
constexpr int arm_attempts = 8;
// Shared memory gives no event when a peer's full queue gains room, and cannot be armed until then.
constexpr std::chrono::microseconds backlog_interval{200};

int checked(int result) {
    if (result < 0) {
        throw Error("ucx", "cannot make a wake-up descriptor: " + std::generic_category().message(errno),
                    "raise the limit on open files, 'ulimit -n'");
    }
    return result;
}

} // namespace

Wakeup::Wakeup(const Worker& worker)
    : worker_(worker), epoll_(checked(::epoll_create1(EPOLL_CLOEXEC))),
      timer_(checked(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC))) {
    for (const int source : {worker.event_descriptor(), timer_.get()}) {
        epoll_event readable{.events = EPOLLIN};
        checked(::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, source, &readable));
    }
}

void Wakeup::arm() {
    if (timer_running_) {
        set_timer({});
    }
    for (int attempt = 0; attempt < arm_attempts; ++attempt) {
        // UCX promises an event only once it has nothing to do.
        if (!worker_.drain()) {
            wake_now();
            return;
        }
        if (ucp_worker_arm(worker_.get()) == UCS_OK) {
            return;
        }
    }
    wake_after(backlog_interval);
}

void Wakeup::wake_now() {
    ucp_worker_signal(worker_.get());
}

void Wakeup::wake_after(std::chrono::microseconds delay) {
    if (!timer_running_) {
        set_timer(delay);
    }
}

/// No delay stops the timer. Either way the kernel forgets an earlier expiry.
void Wakeup::set_timer(std::chrono::microseconds delay) {
    const std::chrono::seconds seconds = std::chrono::floor<std::chrono::seconds>(delay);
    const itimerspec once{.it_value = {seconds.count(), std::chrono::nanoseconds(delay - seconds).count()}};
    ::timerfd_settime(timer_.get(), 0, &once, nullptr);
    timer_running_ = delay.count() != 0;
}

} // namespace ibring::ucx
