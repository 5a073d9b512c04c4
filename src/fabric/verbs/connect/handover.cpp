#include "fabric/verbs/connect/handover.hpp"

#include <sys/eventfd.h>

#include <utility>

namespace ibring::verbs {
namespace {

int make_signal() {
    const int descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (descriptor < 0) {
        throw resource_error("", "make an event descriptor", errno);
    }
    return descriptor;
}

void clear_signal(const OwnedDescriptor& signal) {
    eventfd_t ignored = 0;
    eventfd_read(signal.get(), &ignored);
}

} // namespace

Handover::Handover() : news_signal_(make_signal()), order_signal_(make_signal()) {}

// This and `arm` each set their own flag and then read the other's, so at least one of them sees both.
void Handover::raise() {
    news_ = true;
    const bool was_armed = armed_.exchange(false);
    if (was_armed) {
        eventfd_write(news_signal_.get(), 1);
    }
}

void Handover::arm() {
    clear_signal(news_signal_);
    armed_ = true;
    if (news_) {
        raise();
    }
}

// The descriptor stays readable until the last order is taken.
void Handover::order(Order order) {
    bool first = false;
    {
        const std::lock_guard lock(mutex_);
        if (order.kind == Order::Kind::closed) {
            drained_.erase(order.link); // Its event may have come after the wait for it.
        }
        first = orders_.empty();
        order.kind == Order::Kind::stop ? orders_.push_front(std::move(order))
                                        : orders_.push_back(std::move(order));
    }
    if (first) {
        eventfd_write(order_signal_.get(), 1);
    }
}

std::optional<Order> Handover::take_order() {
    const std::lock_guard lock(mutex_);
    std::optional<Order> order;
    if (!orders_.empty()) {
        order = std::move(orders_.front());
        orders_.pop_front();
    }
    if (orders_.empty()) {
        clear_signal(order_signal_);
    }
    return order;
}

void Handover::notify(Notice notice) {
    const std::lock_guard lock(mutex_);
    notices_.push_back(std::move(notice));
    raise();
}

std::vector<Notice> Handover::take_notices() {
    const std::lock_guard lock(mutex_);
    news_.store(false, std::memory_order_relaxed);
    return std::exchange(notices_, {});
}

void Handover::note_last_receive(LinkId link) {
    const std::lock_guard lock(mutex_);
    drained_.insert(link);
    drained_changed_.notify_one();
}

bool Handover::await_last_receive(LinkId link, Time patience) {
    std::unique_lock lock(mutex_);
    drained_changed_.wait_for(lock, patience, [&] { return drained_.contains(link); });
    return drained_.erase(link) != 0;
}

} // namespace ibring::verbs
