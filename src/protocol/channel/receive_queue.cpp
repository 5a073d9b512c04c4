#include "protocol/channel/receive_queue.hpp"

#include <algorithm>

namespace ibring {

ReceiveQueue::ReceiveQueue(AnyFabric& fabric, Rail rail, For use, FreeList& buffers)
    : fabric_(fabric), rail_(rail), use_(use), buffers_(buffers), minimum_(buffers.size()),
      target_(minimum_) {
    fill();
}

void ReceiveQueue::follow_traffic(std::size_t useful, bool drained) {
    longest_burst_ = std::max(longest_burst_, burst_);
    if (2 * burst_ >= target_ && target_ < useful) {
        target_ = std::min(2 * target_, useful);
        fill();
    }
    if (drained) {
        burst_ = 0;
    }
}

void ReceiveQueue::repost(Lease buffer) {
    // The newest buffers go first, so that whole chunks come free.
    if (surplus() != 0 && buffer.fragment()->ordinal >= target_) [[unlikely]] {
        --size_;
        return;
    }
    const Receive receive = receive_into(buffer.lend());
    post({&receive, 1});
}

void ReceiveQueue::review() {
    if (8 * longest_burst_ < target_) {
        target_ = std::max(minimum_, 4 * longest_burst_);
    }
    longest_burst_ = 0;
    buffers_.trim(target_);
}

[[gnu::noinline]] void ReceiveQueue::fill() {
    std::vector<Receive> receives;
    for (; size_ < target_; ++size_) {
        Lease buffer(buffers_);
        if (!buffer) {
            target_ = size_; // The budget allows no more now. The next burst asks again.
            break;
        }
        receives.push_back(receive_into(buffer.lend()));
    }
    if (!receives.empty()) {
        post(receives);
    }
}

void ReceiveQueue::post(std::span<const Receive> receives) {
    if (use_ == For::links) {
        fabric_.post_shared_receives(rail_, receives);
    } else {
        fabric_.post_datagram_receives(rail_, receives);
    }
}

} // namespace ibring
