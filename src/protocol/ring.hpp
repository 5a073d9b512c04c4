// The two ends of a byte ring of variable-length records.
//
// A record is a header, its payload, padding to 8 bytes and a seal. It starts on a cache line. One that
// starts before the ring's end may run past it, into slack, so no record is ever split. Nothing is erased:
// the seal depends on a secret salt and the whole 64-bit sequence number, so old bytes do not pass as new.
#pragma once

#include "ibring/wire.hpp"
#include "protocol/digest.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <optional>

namespace ibring {

/// A record's payload, in two pieces that are joined as it is copied.
struct Payload {
    Bytes head;
    Bytes tail;

    [[nodiscard]] std::size_t size() const { return head.size() + tail.size(); }

    void copy_to(std::byte* out) const {
        copy(out, head);
        copy(out + head.size(), tail);
    }

private:
    // MPI's headers and the smallest messages take two overlapping words instead of a library call.
    static void copy(std::byte* out, Bytes in) {
        if (in.size() - 8 <= 8) {
            std::memcpy(out, in.data(), 8);
            std::memcpy(out + in.size() - 8, in.data() + in.size() - 8, 8);
        } else if (!in.empty()) {
            std::memcpy(out, in.data(), in.size());
        }
    }
};

/// A record that lies in a ring or a receive buffer.
struct RecordView {
    wire::Header header;
    Bytes payload;
};

/// What both ends of a ring know.
class RingLayout {
public:
    static constexpr std::uint32_t line = 64;

    RingLayout(std::byte* base, std::uint32_t size, std::size_t eager_limit, std::uint64_t salt)
        : base_(base), salt_(salt) {
        const std::uint32_t slack = std::min(stride(eager_limit), size / 4 / line * line);
        capacity_ = size - slack;
        max_payload_ = slack - overhead;
    }

    /// Bytes from a record's start to the end of its seal.
    static constexpr std::uint32_t extent(std::size_t payload) {
        return static_cast<std::uint32_t>((payload + overhead + 7) / 8 * 8);
    }

    [[nodiscard]] std::uint32_t max_payload() const { return max_payload_; }

protected:
    static constexpr std::uint32_t overhead = sizeof(wire::Header) + sizeof(std::uint64_t);

    static constexpr std::uint32_t stride(std::size_t payload) {
        return static_cast<std::uint32_t>((payload + overhead + line - 1) / line * line);
    }

    /// How much of the ring proper a record at `offset` takes.
    [[nodiscard]] std::uint32_t footprint(std::uint32_t offset, std::size_t payload) const {
        return std::min(stride(payload), capacity_ - offset);
    }

    [[nodiscard]] std::uint32_t after(std::uint32_t offset, std::uint32_t taken) const {
        return offset + taken == capacity_ ? 0 : offset + taken;
    }

    [[nodiscard]] std::uint64_t stamp(std::uint64_t sequence) const {
        return salt_ + sequence * 0x9e3779b97f4a7c15ULL;
    }

    static std::atomic_ref<std::uint64_t> word(std::byte* at) {
        return std::atomic_ref(*reinterpret_cast<std::uint64_t*>(at));
    }

    static wire::Header header_at(const std::byte* record) {
        wire::Header header;
        std::memcpy(&header, record, sizeof header);
        return header;
    }

    std::byte* base_;
    std::uint64_t salt_;
    std::uint32_t capacity_;
    std::uint32_t max_payload_;
};

/// Builds records in a mirror of the peer's ring, or in the ring itself where that is mapped. They stay
/// there until the peer acknowledges them, which is all that a replay needs.
class RingWriter : public RingLayout {
public:
    /// Appended bytes that the peer has not been sent.
    struct Run {
        std::uint32_t offset = 0;
        std::uint32_t length = 0;
    };

    /// `in_order`: a record's bytes reach the reader in address order, so its seal can be a mere marker.
    RingWriter(const RingLayout& layout, bool in_order, std::uint32_t longest_write = UINT32_MAX)
        : RingLayout(layout), free_(capacity_), in_order_(in_order) {
        max_payload_ = std::min(max_payload_, longest_write / 8 * 8 - overhead);
    }

    [[nodiscard]] std::byte* base() const { return base_; }
    [[nodiscard]] bool empty() const { return free_ == capacity_; }
    [[nodiscard]] std::uint32_t tail() const { return tail_; }
    /// One past the last record's sequence number, or 0.
    [[nodiscard]] std::uint64_t end_sequence() const { return end_sequence_; }
    [[nodiscard]] bool has_room(std::size_t payload) const { return footprint(tail_, payload) <= free_; }

    [[gnu::always_inline]] Run append(const wire::Header& header, std::uint64_t sequence,
                                      const Payload& payload) {
        const Run run{tail_, extent(header.length)};
        std::byte* record = base_ + run.offset;
        const std::uint32_t taken = footprint(tail_, header.length);
        free_ -= taken;
        tail_ = after(tail_, taken);
        end_sequence_ = sequence + 1;

        const auto words = std::bit_cast<std::array<std::uint64_t, 2>>(header);
        const auto seal = word(record + run.length - 8);
        payload.copy_to(record + sizeof header);
        if (in_order_) {
            // The reader may be watching this very memory: what it polls is written last.
            word(record + 8).store(words[1], std::memory_order_relaxed);
            seal.store(stamp(sequence) ^ words[0] ^ words[1], std::memory_order_release);
            word(record).store(words[0], std::memory_order_release);
        } else {
            std::memcpy(record, words.data(), sizeof words);
            seal.store(stamp(sequence) ^ digest(record, sizeof header + header.length),
                       std::memory_order_relaxed);
        }
        return run;
    }

    /// Frees the records numbered below `ack`.
    void reclaim(std::uint64_t ack) {
        if (ack >= end_sequence_) {
            head_ = tail_;
            free_ = capacity_;
        }
        while (!empty() && wire::widen(header_at(base_ + head_).sequence, ack) < ack) {
            drop_oldest();
        }
    }

    /// Removes the oldest record, whose bytes stay valid until the next append.
    RecordView drop_oldest() {
        const std::byte* record = base_ + head_;
        const wire::Header header = header_at(record);
        // In a mapped ring the peer could have changed the length.
        const std::uint32_t length = std::min<std::uint32_t>(header.length, max_payload_);
        const std::uint32_t taken = std::min(footprint(head_, length), capacity_ - free_);
        free_ += taken;
        head_ = after(head_, taken);
        return {header, {record + sizeof header, length}};
    }

private:
    std::uint32_t head_ = 0;
    std::uint32_t tail_ = 0;
    std::uint32_t free_;
    bool in_order_;
    std::uint64_t end_sequence_ = 0;
};

class RingReader : public RingLayout {
public:
    explicit RingReader(const RingLayout& layout) : RingLayout(layout) {}

    /// One past the sequence number of the last record taken, or 0.
    [[nodiscard]] std::uint64_t end_sequence() const { return end_sequence_; }

    /// The low half of the next record's number; or of an older record's, or any bytes at all.
    [[nodiscard]] std::uint32_t next_sequence() const {
        return static_cast<std::uint32_t>(word(base_ + cursor_).load(std::memory_order_relaxed));
    }

    /// Takes the next record if it has this number and all of it has landed. Adds its size to `consumed`.
    [[gnu::always_inline]] std::optional<RecordView> take(std::uint64_t sequence, std::uint64_t& consumed) {
        std::byte* record = base_ + cursor_;
        const std::uint64_t second = word(record + 8).load(std::memory_order_relaxed);
        const auto length = static_cast<std::uint16_t>(second >> 32);
        if (length > max_payload_) {
            return std::nullopt;
        }
        const std::uint64_t seal = word(record + extent(length) - 8).load(std::memory_order_acquire);
        // The writer chose the kind of seal. Taking one kind for the other is as unlikely as any collision.
        const std::uint64_t content = seal ^ stamp(sequence);
        if (content != (word(record).load(std::memory_order_relaxed) ^ second) &&
            content != digest(record, sizeof(wire::Header) + length)) {
            return std::nullopt;
        }
        // Only what is read after the check is known to be final, so the header is read again.
        acquire_fence();
        const std::uint32_t taken = footprint(cursor_, length);
        consumed += taken;
        cursor_ = after(cursor_, taken);
        end_sequence_ = sequence + 1;
        return RecordView{header_at(record), {record + sizeof(wire::Header), length}};
    }

private:
    std::uint32_t cursor_ = 0;
    std::uint64_t end_sequence_ = 0;
};

} // namespace ibring
