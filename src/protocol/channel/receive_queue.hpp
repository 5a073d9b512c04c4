// A receive queue that all peers share, for the records of links or for datagrams. It grows with bursts of
// arrivals, and shrinks again when they have stopped.
#pragma once

#include "protocol/channel/rail_pools.hpp"

namespace ibring {

/// A buffer as the fabric takes it. Its id is its fragment's address.
inline Receive receive_into(Fragment* fragment) {
    return {{fragment->data, static_cast<std::uint32_t>(fragment->list->item_size()), fragment->registration},
            reinterpret_cast<WorkId>(fragment)};
}

class ReceiveQueue {
public:
    enum class For : std::uint8_t { links, datagrams };

    /// Posts all that the list has.
    ReceiveQueue(AnyFabric& fabric, Rail rail, For use, FreeList& buffers);

    [[nodiscard]] std::size_t size() const { return size_; }
    /// Buffers that are to go, which they can only do once something has arrived in them.
    [[nodiscard]] std::size_t surplus() const { return size_ - std::min(size_, target_); }
    /// How many empty messages may arrive at once, to use surplus buffers up.
    [[nodiscard]] std::size_t fillers() const { return std::min<std::size_t>(surplus(), 64); }
    /// The list has more than it started with.
    [[nodiscard]] bool has_grown() const { return buffers_.size() > minimum_; }

    /// Fillers are no sign of traffic.
    void note_arrival(bool is_empty) {
        if (!is_empty || surplus() == 0) [[likely]] {
            ++burst_;
        }
    }
    /// After a poll. The queue doubles, up to `useful`, when one burst takes half of it. A burst lasts until
    /// the completion queue is `drained`.
    void follow_traffic(std::size_t useful, bool drained);
    void repost(Lease buffer);

    /// Called about once a second: aims at a smaller queue if no burst has needed this one.
    void review();

private:
    void fill();
    void post(std::span<const Receive> receives);

    AnyFabric& fabric_;
    Rail rail_;
    For use_;
    FreeList& buffers_;
    std::size_t minimum_;
    std::size_t target_;
    std::size_t size_ = 0; ///< Posted, or arrived and to be posted again.
    std::size_t burst_ = 0;
    std::size_t longest_burst_ = 0; ///< Since the last review.
};

} // namespace ibring
