#include "engine/shrinker.hpp"

namespace ibring {
namespace {

constexpr Time review_period = ReviewPace::usual_period;
constexpr unsigned most_idle_reviews = 4;
/// Less is not worth a link to this rank itself.
constexpr std::size_t surplus_worth_a_link = 64;

} // namespace

void Shrinker::step(Time now) {
    review_lists(now);
    if (now >= next_review_) {
        next_review_ = now + review_period;
        if (HostMemory* host = context_.memory.host()) {
            host->pool().review();
        }
        const Counters& counters = context_.counters;
        const bool is_shrinking =
            counters.pinned_bytes != seen_pinned_ || counters.fragments_out < seen_in_use_;
        idle_reviews_ = is_shrinking ? 0 : idle_reviews_ + 1;
        seen_in_use_ = counters.fragments_out;
        seen_pinned_ = context_.counters.pinned_bytes;
    }
    is_shedding_ = false;
    bool needs_link = false;
    for (Rail rail = 0; rail < rails_.size() && idle_reviews_ < most_idle_reviews; ++rail) {
        if (!rails_.is_down(rail)) {
            shed_datagram_buffers(rail);
            needs_link = shed_link_buffers(rail) || needs_link;
        }
    }
    if (!needs_link) {
        own_link_ = {};
    }
}

std::optional<Time> Shrinker::next_step() const {
    if (is_shedding_) {
        return Time{};
    }
    if (pace_.is_hurried()) {
        return pace_.next_review();
    }
    const bool is_settled =
        idle_reviews_ >= most_idle_reviews && context_.counters.pinned_bytes == seen_pinned_;
    return is_settled ? std::nullopt : std::optional(next_review_);
}

void Shrinker::review_lists(Time now) {
    const Counters& counters = context_.counters;
    if (const HostMemory* host = context_.memory.host()) {
        context_.memory.serve_host();
        pace_.observe(now, counters.list_chunks_granted, host->growths_elsewhere());
    }
    if (now >= pace_.next_review()) {
        const std::uint64_t pinned = counters.pinned_bytes;
        rails_.review();
        pace_.note_review(now, counters.pinned_bytes < pinned);
    }
}

void Shrinker::shed_datagram_buffers(Rail rail) {
    DatagramPort* port = rails_.datagram_port(rail);
    if (port == nullptr || port->receives().surplus() == 0) {
        return;
    }
    is_shedding_ = true;
    const std::vector<std::byte> address = context_.fabric.address();
    for (const Route route : context_.fabric.routes(address)) {
        for (std::size_t left = route.local == rail && route.remote == rail ? port->receives().fillers() : 0;
             left != 0; --left) {
            port->send_filler(context_.self, address, route);
        }
    }
}

bool Shrinker::shed_link_buffers(Rail rail) {
    const ReceiveQueue* queue = rails_.shared_receives(rail);
    if (queue == nullptr || !context_.capabilities.reconnects ||
        queue->surplus() < (own_link_ ? 1 : surplus_worth_a_link)) {
        return false;
    }
    is_shedding_ = true;
    Session& self = peers_.activate(peers_[context_.self]);
    if (!own_link_) {
        own_link_ = {self, Session::Claim::On::link};
    }
    if (rail != 0) {
        self.want_all_routes();
    }
    for (Link* link : self.links()) {
        const bool serves = link->route().remote == rail && link->state() == Link::State::open;
        for (std::size_t left = serves ? queue->fillers() : 0; left != 0; --left) {
            link->send_filler();
        }
    }
    return true;
}

} // namespace ibring
