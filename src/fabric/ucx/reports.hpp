// What waits for the protocol to collect it: events, completions, and messages that found no buffer.
#pragma once

#include "ibring/fabric.hpp"

#include <deque>

namespace ibring::ucx {

class Reports {
public:
    void announce(Event event) { events_.push_back(std::move(event)); }
    [[nodiscard]] bool has_events() const { return !events_.empty(); }
    std::optional<Event> next_event();

    void complete(const Completion& completion) { completions_.push_back(completion); }
    std::size_t take(std::span<Completion> out) { return completions_.empty() ? 0 : take_some(out); }

    /// Whether an event or a completion is ready.
    [[nodiscard]] bool has_any() const { return !events_.empty() || !completions_.empty(); }

    void post(std::span<const Receive> receives);
    /// Copies a message into a posted buffer, or keeps it until there is one. The protocol's credits bound
    /// how many can wait.
    void arrive(LinkId link, Bytes message);

    /// Drops a link's events. Its messages stay, because their sender was told that they had arrived.
    void forget(LinkId link);

private:
    struct Waiting {
        LinkId link;
        std::vector<std::byte> message;
    };

    std::size_t take_some(std::span<Completion> out);
    void place(LinkId link, Bytes message);

    std::deque<Event> events_;
    std::vector<Completion> completions_;
    std::vector<Receive> buffers_; ///< A stack: the last one posted is the likeliest to be in the cache.
    std::deque<Waiting> waiting_;  ///< Empty unless `buffers_` is.
};

} // namespace ibring::ucx
