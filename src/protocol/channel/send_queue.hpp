// The account of one send queue: its room, which requests are signalled, and what must outlive them.
#pragma once

#include "protocol/channel/rail_pools.hpp"

#include <boost/intrusive/list.hpp>

#include <deque>

namespace ibring {

/// A list hook that leaves its list by itself when its object is destroyed.
template <typename Tag>
using ListHook = boost::intrusive::list_base_hook<boost::intrusive::tag<Tag>,
                                                  boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;
template <typename T, typename Tag = T>
using IntrusiveList = boost::intrusive::list<T, boost::intrusive::base_hook<ListHook<Tag>>,
                                             boost::intrusive::constant_time_size<false>>;

/// A read, write or atomic, as its owner knows it. It may be destroyed unless a link has it in flight.
class RdmaRequest : public ListHook<RdmaRequest> {
public:
    /// Called by the engine. If it has not `landed`, its link was lost, and it may or may not have happened.
    virtual void on_end(bool landed) = 0;

protected:
    RdmaRequest() = default;
    ~RdmaRequest() = default;

private:
    friend class EndedRequests;
    bool landed_ = false;
};

/// Requests that are over, until the engine tells their owners.
class EndedRequests {
public:
    void add(RdmaRequest& request, bool landed) {
        request.landed_ = landed;
        requests_.push_back(request);
    }
    [[nodiscard]] bool empty() const { return requests_.empty(); }
    void tell_next() {
        RdmaRequest& request = requests_.front();
        requests_.pop_front();
        request.on_end(request.landed_);
    }

private:
    IntrusiveList<RdmaRequest> requests_;
};

class SendQueue {
public:
    /// What must outlive a request.
    struct Held {
        SendBuffer::Pinned memory;
        RemoteTarget target;
        RdmaRequest* request = nullptr;
        std::uint32_t transfer_bytes = 0;
    };

    SendQueue(std::uint32_t depth, std::size_t signal_interval, RailPools& pools, Counters& counters);

    /// Sends have odd ids; receives have the even address of their fragment.
    static bool owns(WorkId id) { return (id & 1) != 0; }

    /// `when_full` names this queue's own slots.
    Blocked room_for(Urgency urgency, Resource when_full = Resource::slots) const;
    /// Transfers and atomics take two slots at most, and leave half of the queue to records.
    Blocked room_for_transfer() const;
    /// There is room for data, and it needs no signal: `claim_plain` may be used.
    [[nodiscard]] bool has_plain_room() const { return posted_ < plain_until_ && !room_.is_scarce(); }

    [[nodiscard]] bool awaits_completion() const { return signalled_ > retired_; }
    [[nodiscard]] std::uint64_t posted() const { return posted_; }
    [[nodiscard]] std::uint64_t retired() const { return retired_; }
    [[nodiscard]] std::size_t rdma_requests() const { return rdma_requests_; }
    [[nodiscard]] std::uint64_t transfer_bytes() const { return transfer_bytes_; }

    /// The next request as it would be posted. `commit` says that it was.
    [[nodiscard]] Work next(bool signalled) const;
    Work commit(Work work);
    Work claim(bool signalled) { return commit(next(signalled)); }
    [[gnu::always_inline]] WorkId claim_plain() {
        assert(has_plain_room());
        return count_request();
    }

    /// Keeps this until the last request, which must be signalled, is over. `awaits_answer` marks a read or
    /// an atomic, for which only its own completion vouches.
    void hold(Held held, bool awaits_answer);

    /// A completion retires every request up to its own, but none from an unanswered read onwards: siw
    /// completes a write or a send while an earlier read is still waiting for its bytes.
    void retire(WorkId id, EndedRequests& ended);

    /// The fabric wants targets gone before it closes the link, and memory kept until it has.
    void drop_targets();
    void abandon(EndedRequests& ended) { release_through(posted_, false, ended); }

private:
    struct Waiting {
        std::uint64_t request;
        Held held;
        bool awaits_answer;
    };

    [[gnu::always_inline]] WorkId count_request() {
        assert(posted_ - retired_ < depth_);
        room_.take();
        ++counters_.work_requests;
        return ++posted_ << 1 | 1;
    }
    void update_plain_room();
    void release_through(std::uint64_t request, bool landed, EndedRequests& ended);

    std::uint64_t posted_ = 0;
    std::uint64_t plain_until_ = 0;
    CompletionRoom& room_;
    Counters& counters_;
    Rail rail_;
    std::uint64_t depth_;
    std::uint64_t interval_;
    std::uint64_t signalled_ = 0;
    std::uint64_t completed_ = 0; ///< The latest request that a completion has named.
    std::uint64_t retired_ = 0;
    std::size_t rdma_requests_ = 0;
    std::uint64_t transfer_bytes_ = 0;
    std::deque<Waiting> waiting_;
};

} // namespace ibring
