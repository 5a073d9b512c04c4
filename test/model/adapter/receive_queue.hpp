// Posted receives: a queue pair's own, or a shared queue.
#pragma once

#include "adapter/event_queue.hpp"

#include <algorithm>
#include <bit>

namespace model {

inline constexpr int max_pieces = 8;

/// A request's scatter or gather list.
class Pieces {
public:
    void assign(const ibv_sge* list, int count) {
        count_ = static_cast<std::size_t>(count);
        for (std::size_t i = 0; i < count_; ++i) {
            pieces_[i] = list[i];
        }
    }
    [[nodiscard]] std::span<const ibv_sge> view() const { return {pieces_.data(), count_}; }

private:
    std::size_t count_ = 0;
    std::array<ibv_sge, max_pieces> pieces_;
};

class ReceiveQueue {
public:
    struct Receive {
        std::uint64_t id;
        Pieces pieces;
    };

    /// `depth` is a power of two, or zero.
    explicit ReceiveQueue(std::uint32_t depth) : slots_(depth) {}

    /// Returns 0 or an errno value.
    int push(const ibv_recv_wr& request) {
        if (request.num_sge > max_pieces) {
            return EINVAL;
        }
        if (size() == slots_.size()) {
            return ENOMEM;
        }
        Receive& slot = slots_[tail_++ & (slots_.size() - 1)];
        slot.id = request.wr_id;
        slot.pieces.assign(request.sg_list, request.num_sge);
        return 0;
    }

    const Receive& pop() { return slots_[head_++ & (slots_.size() - 1)]; }
    void clear() { head_ = tail_; }
    [[nodiscard]] std::uint32_t size() const { return tail_ - head_; }
    [[nodiscard]] bool empty() const { return size() == 0; }

    /// What hardware would lock for a queue of this depth.
    static std::uint64_t bytes_for(std::uint32_t depth) { return depth * std::uint64_t{32}; }

private:
    std::vector<Receive> slots_;
    std::uint32_t head_ = 0;
    std::uint32_t tail_ = 0;
};

struct SharedReceiveQueue : ibv_srq {
    ReceiveQueue receives;
    std::uint64_t pinned;
    /// An event is raised, once, when fewer receives are left.
    std::uint32_t limit = 0;
    EventsTaken events_taken;
};

} // namespace model
