#include "adapter/completion_queue.hpp"

#include "adapter/requester.hpp"

#include <bit>
#include <bitset>

namespace model {
namespace {

constexpr std::uint64_t entry_bytes = 64;
constexpr auto relaxed = std::memory_order_relaxed;

std::bitset<std::tuple_size_v<decltype(Process::armed)>> armed_indices;

std::uint8_t claim_armed_index() {
    for (std::size_t index = 1; index < armed_indices.size(); ++index) {
        if (!armed_indices[index]) {
            armed_indices[index] = true;
            return static_cast<std::uint8_t>(index);
        }
    }
    die("too many completion queues have a channel");
}

} // namespace

CompletionQueue::CompletionQueue(ibv_context* owner, void* user_context, ibv_comp_channel* signals)
    : ibv_cq{.context = owner, .channel = signals, .cq_context = user_context},
      armed_index(signals == nullptr ? 0 : claim_armed_index()) {}

CompletionQueue::~CompletionQueue() {
    engine_.self.armed[armed_index] = Armed::no;
    armed_indices[armed_index] = false;
    engine_.unpin(pinned_);
}

bool CompletionQueue::resize(int size) {
    // As mlx5 does, it keeps one entry spare and rounds up to a power of two.
    const std::uint32_t room = std::bit_ceil(std::max(static_cast<std::uint32_t>(size), tail_ - head_) + 1);
    const std::uint64_t bytes = whole_pages(0, room * entry_bytes);
    if (!engine_.pin(bytes)) {
        return false;
    }
    engine_.unpin(pinned_);
    pinned_ = bytes;
    std::vector<Entry> moved(room);
    for (std::uint32_t position = head_; position != tail_; ++position) {
        moved[position & (room - 1)] = at(position);
    }
    entries_ = std::move(moved);
    cqe = static_cast<int>(room - 1);
    return true;
}

void CompletionQueue::push(const Entry& entry, bool solicited) {
    const std::uint32_t tail = tail_.load(relaxed);
    if (tail - head_.load(relaxed) == static_cast<std::uint32_t>(cqe)) {
        die("a completion queue of " + std::to_string(cqe) + " entries has overrun");
    }
    at(tail) = entry;
    tail_.store(tail + 1, relaxed);
    ++engine_.counts.completions;
    const bool urgent = solicited || entry.completion.status != IBV_WC_SUCCESS;
    if (armed() >= (urgent ? Armed::for_solicited : Armed::for_any)) {
        engine_.self.armed[armed_index] = Armed::no;
        static_cast<Channel*>(channel)->events.push(this);
    }
}

void CompletionQueue::discard(std::uint32_t queue_pair) {
    std::uint32_t kept = head_;
    for (std::uint32_t position = head_; position != tail_; ++position) {
        if (at(position).completion.qp_num != queue_pair) {
            at(kept++) = at(position);
        }
    }
    tail_ = kept;
}

int CompletionQueue::poll(std::span<ibv_wc> out) {
    // A program that has asked for an event may sleep after this call.
    engine_.set_polled(armed() != Armed::for_any);
    if (head_.load(relaxed) == tail_.load(relaxed) && !engine_.has_work()) {
        return 0;
    }
    const std::lock_guard guard(engine_);
    engine_.work();
    std::uint32_t head = head_.load(relaxed);
    std::size_t count = 0;
    for (; count < out.size() && head != tail_.load(relaxed); ++count) {
        const Entry& entry = at(head++);
        out[count] = entry.completion;
        if (entry.requester != nullptr) {
            entry.requester->free_up_to(entry.frees_up_to);
        }
    }
    head_.store(head, relaxed);
    return static_cast<int>(count);
}

void CompletionQueue::arm(Armed how) {
    const std::lock_guard guard(engine_);
    if (channel == nullptr) {
        return;
    }
    engine_.self.armed[armed_index] = std::max(how, armed());
    if (how == Armed::for_any && engine_.has_work()) {
        engine_.self.doorbell.ring();
    }
}

} // namespace model
