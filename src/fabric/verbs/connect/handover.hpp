// All that passes between the protocol's thread and the service thread.
#pragma once

#include "fabric/verbs/connect/pairing.hpp"
#include "fabric/verbs/queues/link.hpp"

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <unordered_set>

namespace ibring::verbs {

/// For the service thread.
struct Order {
    enum class Kind {
        connect,      ///< To `peer` on `route`, by one of `paths`.
        confirm,      ///< The peer has opened its end of `link`.
        proved,       ///< `link` has carried a full-size packet both ways.
        closed,       ///< `link` is gone.
        queue_broken, ///< The completion queue of `route.local` cannot be polled.
        stop,
    };
    Kind kind = Kind::stop;
    LinkId link = 0;
    PeerId peer = 0;
    Route route;
    std::vector<Path> paths;
};

/// From the service thread. A link changes hands before anything can arrive on it, and so before it is known
/// to work; `connected` or `link_failed` follows, with only `link` and `cause` set.
struct Notice {
    std::unique_ptr<Link> link; ///< If set, there is no event.
    Event event;
};

class Handover {
public:
    Handover();

    // The protocol's side.
    void order(Order order);
    [[nodiscard]] bool has_news() const { return news_.load(std::memory_order_relaxed); }
    /// For news that the protocol's side has for itself.
    void raise();
    /// Makes `news_descriptor` readable as soon as there is news, and not before.
    void arm();
    [[nodiscard]] int news_descriptor() const { return news_signal_.get(); }
    /// Lowers the flag.
    std::vector<Notice> take_notices();
    /// Waits for `note_last_receive`, and forgets it. False if it did not come in time.
    bool await_last_receive(LinkId link, Time patience);

    // The service thread's side.
    /// Readable when there may be orders.
    [[nodiscard]] int descriptor() const { return order_signal_.get(); }
    std::optional<Order> take_order();
    void notify(Notice notice);
    void note_last_receive(LinkId link);

private:
    std::atomic<bool> news_ = false;
    std::atomic<bool> armed_ = false;
    OwnedDescriptor news_signal_;
    OwnedDescriptor order_signal_;
    std::mutex mutex_;
    std::deque<Order> orders_;
    std::vector<Notice> notices_;
    std::unordered_set<LinkId> drained_;
    std::condition_variable drained_changed_;
};

} // namespace ibring::verbs
