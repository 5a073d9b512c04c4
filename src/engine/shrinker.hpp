// Gives back the memory that a burst of traffic has made this rank pin.
//
// A posted receive cannot be taken back. So a queue that has buffers to shed is sent empty messages, by this
// rank itself, until they have all been used.
#pragma once

#include "engine/peers.hpp"
#include "engine/review_pace.hpp"

namespace ibring {

class Shrinker {
public:
    Shrinker(Context& context, Rails& rails, Peers& peers)
        : context_(context), rails_(rails), peers_(peers) {}

    /// Called once a sweep.
    void step(Time now);
    /// When another call could give something back.
    [[nodiscard]] std::optional<Time> next_step() const;

private:
    void review_lists(Time now);
    void shed_datagram_buffers(Rail rail);
    /// True while there are any to shed.
    bool shed_link_buffers(Rail rail);

    Context& context_;
    Rails& rails_;
    Peers& peers_;
    ReviewPace pace_;
    Time next_review_{};
    Session::Claim own_link_;
    bool is_shedding_ = false;
    /// Reviews since the pinned bytes or the posted receives last changed. What has not shrunk after a few
    /// will not.
    unsigned idle_reviews_ = 0;
    std::uint64_t seen_pinned_ = 0;
    std::uint64_t seen_in_use_ = 0;
};

} // namespace ibring
