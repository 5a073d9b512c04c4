// The packets on their way to one process through one port.
#pragma once

#include "subnet/port.hpp"
#include "subnet/process.hpp"

#include <cstddef>
#include <span>

namespace model {

/// One whole send or short write. Its payload follows it.
struct Packet {
    enum class Kind : std::uint8_t { send, write, datagram, bad_access };
    enum Flags : std::uint8_t { immediate = 1, solicited = 2, global = 4, placed = 8 };

    Time due;
    /// A write's target. A datagram's queue key.
    std::uint64_t address;
    std::uint32_t key;
    std::uint32_t length;
    std::uint32_t immediate_data;
    /// Counts the packets of the sending queue pair. The receiver acknowledges it.
    std::uint32_t sequence;
    std::uint32_t to;
    std::uint32_t from;
    PortId from_port;
    Kind kind;
    std::uint8_t flags;

    [[nodiscard]] const std::byte* payload() const { return reinterpret_cast<const std::byte*>(this + 1); }
};

/// A ring in shared memory, with many writers and one reader. It starts as zeros.
class Inbox {
public:
    static constexpr std::uint32_t longest_payload = 256 << 10;

    /// Takes the page faults now, rather than during the first messages.
    void touch() { bytes_.fill({}); }

    /// False if there is no room, or another writer is in the way.
    bool push(const Packet& header, std::span<const ibv_sge> pieces, pid_t self);

    /// Null if there is no packet there yet.
    [[nodiscard]] Packet* at(std::uint64_t position) {
        Entry& found = entry(position);
        return found.stamp.load(std::memory_order_acquire) == stamp_for(position) ? &found.packet : nullptr;
    }
    [[nodiscard]] std::uint64_t head() const { return head_.load(std::memory_order_relaxed); }
    [[nodiscard]] Packet* front() { return at(head()); }
    void pop(const Packet& front) { head_.store(head() + size_of(front), std::memory_order_release); }

    static std::uint64_t size_of(const Packet& packet) {
        return (sizeof(Entry) + packet.length + cache_line - 1) / cache_line * cache_line;
    }

private:
    static constexpr std::size_t capacity = 1 << 20;

    struct Entry {
        std::atomic<std::uint64_t> stamp;
        Packet packet;
    };

    /// Scrambled, so that an old payload is not taken for a stamp.
    static std::uint64_t stamp_for(std::uint64_t position) { return position ^ 0xa5c3'96e1'7b2d'4f87; }
    Entry& entry(std::uint64_t position) { return *reinterpret_cast<Entry*>(&bytes_[position % capacity]); }

    alignas(cache_line) SharedLock writing_;
    std::uint64_t tail_;
    std::uint64_t head_seen_;
    alignas(cache_line) std::atomic<std::uint64_t> head_;
    /// A packet that starts near the end runs on past it, rather than wrapping.
    alignas(cache_line) std::array<std::byte, capacity + longest_payload + cache_line> bytes_;
};

/// Copies the pieces to one place.
void gather(std::byte* to, std::span<const ibv_sge> pieces);

} // namespace model
