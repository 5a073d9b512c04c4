// Decides who has a ring. A receiver gives its few to the peers that send most, and recalls quiet ones.
#pragma once

#include "protocol/peer/session.hpp"

#include <unordered_map>

namespace ibring {

class RingPolicy {
public:
    RingPolicy(Context& context, Rails& rails) : context_(context), rails_(rails) {}

    /// A message came through the link's receive queue.
    void count_bid(Session& session, Link& link);
    /// False if the offer is malformed.
    bool on_offer(Session& session, Link& link, Bytes payload);

    /// Measures how busy each ring is.
    void sweep(Time now);
    /// From now on no ring is granted or accepted.
    void stop() { stopped_ = true; }

private:
    struct Record {
        // The peer's bid for a ring: messages through the queue, since when, and how many it takes.
        std::uint64_t bid = 0;
        Time bid_since{};
        std::uint64_t price = 0;
        // Its ring here.
        std::uint64_t seen_taken = 0;
        double rate = 0; ///< Records a second, lately.
        // Ours there.
        std::uint64_t seen_written = 0;
        Time last_written{};
    };

    Record& record_of(const Link& link);
    Pin allocate(std::size_t size, Access access, Rail rail);
    void grant(Session& session, Link& link, double rate);
    bool recall_quieter_than(double rate);
    bool make_room_to_write();
    bool accept(Session& session, Link& link, const wire::RingOffer& offer, RemoteTarget target);

    Context& context_;
    Rails& rails_;
    std::unordered_map<LinkId, Record> records_;
    Time last_sweep_{};
    bool may_recall_ = true;
    bool stopped_ = false;
};

} // namespace ibring
