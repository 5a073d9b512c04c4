// The locked memory that the fabric takes for itself: the devices' queues, and a few pages of its own.
#pragma once

#include "fabric/verbs/handles.hpp"
#include "ibring/settings.hpp"
#include "memory/pool/anonymous_pages.hpp"

#include <atomic>
#include <optional>

namespace ibring::verbs {

/// The account. Any thread may use it.
class OwnMemory {
    struct Refund {
        std::size_t bytes;
        void operator()(OwnMemory* account) const { account->bytes_ -= bytes; }
    };

public:
    /// Counts its bytes while it lives.
    using Charge = std::unique_ptr<OwnMemory, Refund>;

    /// The limit is the locked-memory limit or, if that is less, a `pinned_limit` other than 0.
    explicit OwnMemory(std::size_t pinned_limit);

    [[nodiscard]] Charge charge(std::size_t bytes) {
        bytes_ += bytes;
        return {this, Refund{bytes}};
    }
    /// Under a limit, makes `bytes` include room for the first few links, which pools could otherwise take.
    /// Call it once all that lasts has been made.
    void reserve_for_links() { floor_ = limit_ != SIZE_MAX ? bytes_ + room_for_links : 0; }
    [[nodiscard]] std::size_t bytes() const { return std::max<std::size_t>(bytes_, floor_); }
    /// The most entries for each of so many completion queues: together they get a sixteenth of the limit.
    [[nodiscard]] std::size_t affordable_completions(std::size_t queues) const;
    /// Whether the account would stay within a quarter of the limit.
    [[nodiscard]] bool affords(std::size_t more) const { return bytes_ + more <= limit_ / 4; }

private:
    static constexpr std::size_t room_for_links = 32 * kib;

    std::size_t limit_;
    std::size_t floor_ = 0;
    std::atomic<std::size_t> bytes_ = 0;
};

// No verb tells what a queue pins. These are mlx5's sizes, which other drivers come near.
std::size_t completion_queue_bytes(std::size_t entries);
std::size_t shared_queue_bytes(std::size_t entries);
std::size_t queue_pair_bytes(const ibv_qp_cap& shape);

/// Zeroed pages, registered with one device.
class OwnPages {
public:
    /// Throws Error, which names `port`.
    OwnPages(OwnMemory& account, ibv_pd* domain, const std::string& port, std::size_t length, int access);

    [[nodiscard]] std::byte* data() const { return pages_.get(); }
    [[nodiscard]] std::uint32_t remote_key() const { return region_->rkey; }
    [[nodiscard]] ibv_sge piece(const std::byte* start, std::size_t length) const {
        return {reinterpret_cast<std::uintptr_t>(start), static_cast<std::uint32_t>(length), region_->lkey};
    }

private:
    AnonymousPages pages_;
    Region region_;
    OwnMemory::Charge charge_;
};

} // namespace ibring::verbs
