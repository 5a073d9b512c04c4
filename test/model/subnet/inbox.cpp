#include "subnet/inbox.hpp"

#include <cstring>

namespace model {

void gather(std::byte* to, std::span<const ibv_sge> pieces) {
    for (const ibv_sge& piece : pieces) {
        std::memcpy(to, reinterpret_cast<const void*>(piece.addr), piece.length);
        to += piece.length;
    }
}

bool Inbox::push(const Packet& header, std::span<const ibv_sge> pieces, pid_t self) {
    if (!writing_.try_lock(self)) {
        return false;
    }
    const std::uint64_t start = tail_;
    const std::uint64_t end = start + size_of(header);
    if (end - head_seen_ > capacity) {
        head_seen_ = head_.load(std::memory_order_acquire);
    }
    const bool fits = end - head_seen_ <= capacity;
    if (fits) {
        // The tail moves last, so a writer that is killed while it copies leaves no hole.
        Entry& slot = entry(start);
        gather(reinterpret_cast<std::byte*>(&slot + 1), pieces);
        slot.packet = header;
        slot.stamp.store(stamp_for(start), std::memory_order_release);
        tail_ = end;
    }
    writing_.unlock();
    return fits;
}

} // namespace model
