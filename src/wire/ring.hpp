// The two ends of a byte ring of variable-length records.
//
// A record is a header, its payload, padding and a seal. It starts on a cache line, and fills at least that.
// One that starts before the ring's end may run past it, into slack, so no record is ever split. Nothing is
// erased: the seal depends on a secret salt and the whole 64-bit sequence number, so old bytes do not pass as
// new.
#pragma once

#include "wire/digest.hpp"
#include "wire/payload.hpp"
#include "wire/records.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <optional>

namespace ibring {

/// What both ends of a ring know.
class RingLayout {
public:
    static constexpr std::uint32_t line = 64;

    RingLayout(std::byte* base, std::uint32_t size, std::size_t longest_payload, std::uint64_t salt)
        : base_(base), salt_(salt) {
        const std::uint32_t slack = std::min(stride(longest_payload), size / 4 / line * line);
        capacity_ = size - slack;
        max_payload_ = slack - overhead;
        for (std::uint64_t& key : keys_) {
            key = salt = digest(&salt, sizeof salt);
        }
    }

    /// Bytes from a record's start to the end of its seal.
    static constexpr std::uint32_t extent(std::size_t payload) {
        return payload <= Payload::short_size ? line
                                              : static_cast<std::uint32_t>((payload + overhead + 7) / 8 * 8);
    }

    /// Bytes from a record's start to the next one's.
    static constexpr std::uint32_t stride(std::size_t payload) {
        return (extent(payload) + line - 1) / line * line;
    }

    [[nodiscard]] std::uint32_t capacity() const { return capacity_; }
    [[nodiscard]] std::uint32_t max_payload() const { return max_payload_; }

protected:
    /// Of a record longer than a line, whose seal has two words.
    static constexpr std::uint32_t overhead = sizeof(wire::Header) + 2 * sizeof(std::uint64_t);

    static_assert(sizeof(wire::Header) + Payload::short_size + sizeof(std::uint64_t) == line);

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

    /// The check over a record of one line, padding and all. It is the NH hash of six words under secret
    /// keys, plus the first word, which a third of the instructions of `digest` compute.
    [[gnu::always_inline]] std::uint64_t line_digest(std::byte* record) const {
        __extension__ using Wide = unsigned __int128;
        const auto keyed = [&](std::size_t i) {
            std::uint64_t value = 0;
            std::memcpy(&value, record + 8 + 8 * i, sizeof value);
            return value + keys_[i];
        };
        const Wide sum = Wide{keyed(0)} * keyed(1) + Wide{keyed(2)} * keyed(3) + Wide{keyed(4)} * keyed(5);
        return (static_cast<std::uint64_t>(sum) ^ static_cast<std::uint64_t>(sum >> 64)) +
               word(record).load(std::memory_order_relaxed);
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
    std::array<std::uint64_t, 6> keys_{};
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
    [[nodiscard]] bool full() const { return free_ == 0; }
    [[nodiscard]] bool has_room(std::size_t payload) const { return footprint(tail_, payload) <= free_; }

    /// `Short` promises a payload of at most Payload::short_size, which then takes no call and no arithmetic.
    template <bool Short = false>
    [[gnu::always_inline]] Run append(const wire::Header& header, std::uint64_t sequence,
                                      const Payload& payload) {
        const Run run{tail_, Short ? line : extent(header.length)};
        std::byte* record = base_ + run.offset;
        const std::uint32_t taken = Short ? line : footprint(tail_, header.length);
        free_ -= taken;
        tail_ = after(tail_, taken);
        end_sequence_ = sequence + 1;
        Short ? payload.copy_short_to(record + sizeof header) : payload.copy_to(record + sizeof header);

        const auto seal = word(record + run.length - 8);
        if (in_order_) {
            // The reader may be watching this very memory: what it polls is written last.
            const auto words = std::bit_cast<std::array<std::uint64_t, 2>>(header);
            word(record + 8).store(words[1], std::memory_order_relaxed);
            seal.store(stamp(sequence) ^ words[0] ^ words[1], std::memory_order_release);
            word(record).store(words[0], std::memory_order_release);
        } else {
            *reinterpret_cast<wire::Header*>(record) = header;
            if (run.length == line) {
                seal.store(stamp(sequence) ^ line_digest(record), std::memory_order_relaxed);
            } else {
                word(record + run.length - 16)
                    .store(stamp(sequence) ^ digest(record, sizeof header + header.length),
                           std::memory_order_relaxed);
                seal.store(stamp(sequence), std::memory_order_relaxed);
            }
        }
        return run;
    }

    /// Frees the records numbered below `ack`.
    void reclaim(std::uint64_t ack) {
        if (ack >= end_sequence_) {
            head_ = tail_;
            free_ = capacity_;
        }
        while (!empty() && acknowledged(head_, ack) && !padding_may_be_unsent(ack)) {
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
    [[nodiscard]] bool acknowledged(std::uint32_t offset, std::uint64_t ack) const {
        return wire::widen(header_at(base_ + offset).sequence, ack) < ack;
    }

    /// One write may carry the oldest record, its padding and the next record. Until that one has landed too,
    /// the device may still read the padding, and a new record's marker put there would arrive before it.
    [[nodiscard]] bool padding_may_be_unsent(std::uint64_t ack) const {
        const std::uint32_t length = std::min<std::uint32_t>(header_at(base_ + head_).length, max_payload_);
        return in_order_ && extent(length) % line != 0 &&
               !acknowledged(after(head_, footprint(head_, length)), ack);
    }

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

    /// Takes the next record if it has this number and all of it has landed: returns its header, which the
    /// payload follows, or null. Adds its size to `consumed`.
    [[gnu::always_inline]] const wire::Header* take(std::uint64_t sequence, std::uint64_t& consumed) {
        std::byte* record = base_ + cursor_;
        const std::uint64_t second = word(record + 8).load(std::memory_order_relaxed);
        const auto length = static_cast<std::uint16_t>(second >> 32);
        std::uint32_t taken = line;
        if (length <= Payload::short_size) [[likely]] {
            const std::uint64_t content = unstamp(record + line, sequence);
            if (content != marker(record, second) && content != line_digest(record)) {
                return nullptr;
            }
        } else if (taken = check_long(record, second, sequence); taken == 0) {
            return nullptr;
        }
        // Only what is read after the check is known to be final, so the caller reads the header again.
        acquire_fence();
        consumed += taken;
        cursor_ = after(cursor_, taken);
        end_sequence_ = sequence + 1;
        return reinterpret_cast<const wire::Header*>(record);
    }

    /// The commonest case of `take`: one line of this kind, under a marker. Empty for any other record.
    [[gnu::always_inline]] std::optional<RecordView> take_line(std::uint64_t sequence, wire::Kind kind) {
        std::byte* record = base_ + cursor_;
        const std::uint64_t content = unstamp(record + line, sequence); // First, so the header is final.
        const std::array words{word(record).load(std::memory_order_relaxed),
                               word(record + 8).load(std::memory_order_relaxed)};
        if (content != (words[0] ^ words[1])) [[unlikely]] {
            return std::nullopt;
        }
        // The kind lies just above the length, so one comparison checks both.
        static_assert(offsetof(wire::Header, length) == 12 && offsetof(wire::Header, kind) == 14);
        const std::uint64_t length = (words[1] >> 32 & 0xffffff) ^ static_cast<std::uint64_t>(kind) << 16;
        if (length > Payload::short_size) [[unlikely]] {
            return std::nullopt;
        }
        acquire_fence();
        cursor_ = after(cursor_, line);
        end_sequence_ = sequence + 1;
        return RecordView{std::bit_cast<wire::Header>(words), {record + sizeof(wire::Header), length}};
    }

    static Bytes payload_of(const wire::Header& header) {
        return {reinterpret_cast<const std::byte*>(&header + 1), header.length};
    }

private:
    /// What the seal that ends at `end` says of the content. The writer chose the kind of seal, and taking
    /// one kind for the other is as unlikely as any collision, so the reader tries both.
    [[gnu::always_inline]] std::uint64_t unstamp(std::byte* end, std::uint64_t sequence) const {
        return word(end - 8).load(std::memory_order_acquire) ^ stamp(sequence);
    }

    static std::uint64_t marker(std::byte* record, std::uint64_t second) {
        return word(record).load(std::memory_order_relaxed) ^ second;
    }

    /// The record's footprint if it is whole, and 0 otherwise.
    [[gnu::hot, gnu::noinline]] std::uint32_t check_long(std::byte* record, std::uint64_t second,
                                                         std::uint64_t sequence) const {
        const auto length = static_cast<std::uint16_t>(second >> 32);
        if (length > max_payload_) {
            return 0;
        }
        // A bare stamp says that the end has landed. Before that, a check over every byte would be wasted.
        std::byte* end = record + extent(length);
        const std::uint64_t content = unstamp(end, sequence);
        const bool whole = content == 0
                               ? unstamp(end - 8, sequence) == digest(record, sizeof(wire::Header) + length)
                               : content == marker(record, second);
        return whole ? footprint(cursor_, length) : 0;
    }

    std::uint32_t cursor_ = 0;
    std::uint64_t end_sequence_ = 0;
};

} // namespace ibring
