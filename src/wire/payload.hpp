// A record's bytes, on their way out and on their way in.
#pragma once

#include "wire/records.hpp"

#include <algorithm>
#include <cstring>

namespace ibring {

/// In two pieces, which are joined as they are copied.
struct Payload {
    /// With its header and its seal, a payload this long fills one cache line.
    static constexpr std::size_t short_size = 40;

    Bytes head;
    Bytes tail;

    [[nodiscard]] std::size_t size() const { return head.size() + tail.size(); }

    [[nodiscard]] Payload slice(std::size_t offset, std::size_t length) const {
        const std::size_t skipped = std::min(offset, head.size());
        const std::size_t from_head = std::min(length, head.size() - skipped);
        return {head.subspan(skipped, from_head), tail.subspan(offset - skipped, length - from_head)};
    }

    void copy_to(std::byte* out) const {
        for (const Bytes piece : {head, tail}) {
            if (!piece.empty()) {
                std::memcpy(out, piece.data(), piece.size());
                out += piece.size();
            }
        }
    }

    /// For at most `short_size` bytes: a few overlapping moves, and no call.
    [[gnu::always_inline]] void copy_short_to(std::byte* out) const {
        copy_short(out, head.data(), head.size());
        copy_short(out + head.size(), tail.data(), tail.size());
    }

private:
    template <std::size_t width>
    [[gnu::always_inline]] static void copy_ends(std::byte* out, const std::byte* in, std::size_t size) {
        std::memcpy(out, in, width);
        std::memcpy(out + size - width, in + size - width, width);
    }

    [[gnu::always_inline]] static void copy_short(std::byte* out, const std::byte* in, std::size_t size) {
        if (size - 8 <= 8) [[likely]] {
            copy_ends<8>(out, in, size);
        } else if (size > 16) {
            copy_ends<16>(out, in, size);
            std::memcpy(out + size / 2 - 4, in + size / 2 - 4, 8);
        } else if (size >= 4) {
            copy_ends<4>(out, in, size);
        } else if (size != 0) {
            copy_ends<1>(out, in, size);
            out[size / 2] = in[size / 2];
        }
    }
};

/// A record that lies in a ring or a receive buffer.
struct RecordView {
    wire::Header header;
    Bytes payload;
};

} // namespace ibring
