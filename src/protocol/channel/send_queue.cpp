#include "protocol/channel/send_queue.hpp"

#include <algorithm>

namespace ibring {

SendQueue::SendQueue(std::uint32_t depth, std::size_t signal_interval, RailPools& pools, Counters& counters)
    : room_(pools.room()), counters_(counters), rail_(pools.rail()), depth_(depth),
      // A queue too full for any kind of request therefore has a completion coming.
      interval_(std::clamp<std::uint64_t>(signal_interval, 1, depth / 2)) {
    update_plain_room();
}

Blocked SendQueue::room_for(Urgency urgency, Resource when_full) const {
    const auto reserve = static_cast<std::uint32_t>(urgency);
    if (posted_ - retired_ + reserve >= depth_) {
        assert(awaits_completion());
        return {when_full, rail_};
    }
    return room_.exceeds(reserve) ? Blocked{} : Blocked{Resource::completion_room, rail_};
}

Blocked SendQueue::room_for_transfer() const {
    if (posted_ - retired_ >= depth_ / 2) {
        return {Resource::slots, rail_};
    }
    const bool fits = room_.exceeds(static_cast<std::uint32_t>(Urgency::data) + 1);
    return fits ? Blocked{} : Blocked{Resource::completion_room, rail_};
}

Work SendQueue::next(bool signalled) const {
    const std::uint64_t request = posted_ + 1;
    return {request << 1 | 1, signalled || request - signalled_ >= interval_ || room_.is_scarce()};
}

Work SendQueue::commit(Work work) {
    count_request();
    if (work.signalled) {
        signalled_ = posted_;
        update_plain_room();
    }
    return work;
}

[[gnu::noinline]] void SendQueue::hold(Held held, bool awaits_answer) {
    assert(signalled_ == posted_);
    rdma_requests_ += held.request != nullptr ? 1 : 0;
    transfer_bytes_ += held.transfer_bytes;
    waiting_.push_back({posted_, std::move(held), awaits_answer});
}

void SendQueue::retire(WorkId id, EndedRequests& ended) {
    const std::uint64_t request = id >> 1;
    assert(request <= posted_);
    completed_ = std::max(completed_, request);
    const auto stop = std::ranges::find_if(waiting_, [&](const Waiting& entry) {
        return entry.request > completed_ || (entry.awaits_answer && entry.request != request);
    });
    release_through(stop == waiting_.end() ? completed_ : std::min(completed_, stop->request - 1), true,
                    ended);
}

void SendQueue::drop_targets() {
    for (Waiting& entry : waiting_) {
        entry.held.target.reset();
    }
}

void SendQueue::update_plain_room() {
    plain_until_ =
        std::min(signalled_ + interval_ - 1, retired_ + depth_ - static_cast<std::uint32_t>(Urgency::data));
}

void SendQueue::release_through(std::uint64_t request, bool landed, EndedRequests& ended) {
    assert(request >= retired_);
    room_.give_back(static_cast<std::uint32_t>(request - retired_));
    retired_ = request;
    update_plain_room();
    while (!waiting_.empty() && waiting_.front().request <= request) {
        const Held& held = waiting_.front().held;
        transfer_bytes_ -= held.transfer_bytes;
        if (held.request != nullptr) {
            --rdma_requests_;
            ended.add(*held.request, landed);
        }
        waiting_.pop_front();
    }
}

} // namespace ibring
