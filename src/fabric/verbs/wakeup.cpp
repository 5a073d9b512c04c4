#include "fabric/verbs/wakeup.hpp"

#include <sys/epoll.h>

namespace ibring::verbs {
namespace {

/// The other sources are rails, by number.
constexpr std::uint32_t news_source = max_rails;

} // namespace

Wakeup::Wakeup(const Hardware& hardware, Handover& handover)
    : hardware_(hardware), handover_(handover), epoll_(epoll_create1(EPOLL_CLOEXEC)) {
    if (epoll_.get() < 0) {
        throw resource_error("", "make an epoll descriptor", errno);
    }
    watch(handover.news_descriptor(), news_source);
    for (Rail rail = 0; rail < hardware.rails.size(); ++rail) {
        watch(hardware.rails[rail].wakeups->fd, rail);
    }
}

void Wakeup::watch(int descriptor, std::uint32_t source) {
    epoll_event wanted{.events = EPOLLIN, .data = {.u32 = source}};
    if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &wanted) != 0) {
        throw resource_error("", "watch a descriptor", errno);
    }
}

void Wakeup::arm() {
    std::array<epoll_event, max_rails + 1> ready{};
    const int count = epoll_wait(epoll_.get(), ready.data(), ready.size(), 0);
    for (const epoll_event& event : std::span(ready).first(static_cast<std::size_t>(std::max(count, 0)))) {
        if (event.data.u32 != news_source) {
            consume(hardware_.rails[event.data.u32]);
        }
    }
    for (const LocalPort& rail : hardware_.rails) {
        if (!rail.adapter.dead) {
            ibv_req_notify_cq(rail.completions.get(), 0);
        }
    }
    handover_.arm();
}

void Wakeup::consume(const LocalPort& rail) {
    ibv_cq* queue = nullptr;
    void* unused = nullptr;
    while (ibv_get_cq_event(rail.wakeups.get(), &queue, &unused) == 0) {
        ibv_ack_cq_events(queue, 1);
    }
    // A removed device's channel stays readable for ever. The service thread reports the removal.
    if (errno != EAGAIN && errno != EINTR) {
        epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, rail.wakeups->fd, nullptr);
    }
}

} // namespace ibring::verbs
