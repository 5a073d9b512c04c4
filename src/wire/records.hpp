// What ranks write to each other; docs/wire-protocol.md explains it. Any change needs a new wire_version.
#pragma once

#include "ibring/fabric.hpp"

#include <bit>
#include <cstdint>
#include <cstring>
#include <optional>
#include <type_traits>

namespace ibring::wire {

static_assert(std::endian::native == std::endian::little, "the wire format is little-endian");

/// Published at start-up. The fabric's address follows.
struct Card {
    static constexpr std::uint32_t expected_magic = 0x67524249; // "IBRg"
    enum Flags : std::uint16_t {
        shared_receives = 1, ///< A send to this rank never needs to wait for its hello.
        device_atomics = 2,  ///< Its device executes the atomics on its pinned windows.
    };
    std::uint32_t magic;
    std::uint16_t version; ///< These two fields keep their places in every version.
    std::uint16_t flags;
    std::uint32_t eager_limit;
    std::uint16_t receive_window;
    std::uint16_t datagram_size; ///< 0 if it takes none.

    [[nodiscard]] bool has(Flags flag) const { return (flags & flag) != 0; }
};

enum class Kind : std::uint8_t {
    // The message lane: Open MPI's messages, whole or in pieces.
    message = 1,
    message_part,
    message_end,
    // The control lane: ibring's own records, which never wait for a message to be delivered.
    chunk_request = 16,
    chunk_grant,
    chunk_release,
    copy_request,
    copy_data,
    put_data,
    atomic_request,
    reply,
    link_lost,
    // Unnumbered: about the link that carries them, and lost with it.
    hello = 32,
    ring_offer,
    ring_recall,
    ring_return,
    close_request,
    close,
    close_ack,
    // Unnumbered, and sent only as datagrams.
    ack = 48,
    card, ///< Also asks for an ack.
    goodbye,
    goodbye_ack,
};

/// Each lane numbers its records, which arrive once and in order whichever channel carries them.
enum class Lane : std::uint8_t { messages, control };

constexpr bool is_numbered(Kind kind) {
    return kind < Kind::hello;
}
constexpr bool ends_message(Kind kind) {
    return kind == Kind::message || kind == Kind::message_end;
}
/// Of a numbered kind.
constexpr Lane lane_of(Kind kind) {
    return kind < Kind::chunk_request ? Lane::messages : Lane::control;
}

/// Starts every record. The counters here and in the next struct are the low halves of 64-bit ones.
struct Header {
    std::uint32_t sequence;
    std::uint32_t released; ///< The sender has delivered every message record before this one.
    std::uint32_t credits;  ///< Receive buffers that the sender has ever put back on this link. 0 in a ring.
    std::uint16_t length;   ///< Of the payload.
    Kind kind;
    std::uint8_t tag;
};

/// Starts a record that goes to a receive queue.
struct QueueHeader {
    Header header;
    std::uint32_t received; ///< The sender holds, or has delivered, every message record before this one.
    std::uint32_t control;  ///< It has acted on every control record before this one.
};

struct DatagramHeader {
    PeerId sender;
    QueueHeader record;
};

/// The first record on a link, in each direction. The mailbox's key follows.
struct Hello {
    std::uint64_t mailbox;
    std::uint64_t salt;
    std::uint16_t link_window;   ///< Receive buffers for this link.
    std::uint16_t stream_window; ///< As on the card, which the peer may not have.
    std::uint32_t ring_size;     ///< The largest that the sender will mirror; 0 for none.
};

/// The ring's key follows.
struct RingOffer {
    std::uint64_t address;
    std::uint64_t salt;
    std::uint32_t size;
    std::uint32_t in_order; ///< A marker is enough: records need no check over every byte.
};

struct RingReturn {
    std::uint64_t end_sequence; ///< One past the last record written to it; 0 if there was none.
};

/// Part of an offered region: chunk_request, copy_request, and put_data, whose bytes follow.
struct Range {
    std::uint64_t request;
    std::uint64_t offer;
    std::uint64_t address;
    std::uint32_t length;
    std::uint32_t offset; ///< Of put_data's bytes within the range.
};

/// chunk_grant, whose key follows, and copy_data, whose bytes do.
struct Answer {
    std::uint64_t request;
};

/// Copy data that nobody asked for answers the request `pushed | offer`.
inline constexpr std::uint64_t pushed = std::uint64_t{1} << 63;
inline constexpr std::size_t longest_push = 64 << 10;

struct ChunkRelease {
    /// Stands for the chunk whose key came in the handle.
    static constexpr std::uint64_t first_chunk = 0;
    std::uint64_t request;
    std::uint64_t offer;
};

struct AtomicRequest {
    std::uint64_t request;
    std::uint64_t offer;
    std::uint64_t address;
    std::uint64_t value;
    std::uint64_t compare;
    std::uint64_t kind;
};

/// Ends put_data or an atomic_request, or refuses any request.
struct Reply {
    enum Outcome : std::uint64_t { done, refused, unknown };
    std::uint64_t request;
    std::uint64_t outcome;
    std::uint64_t value;
};

/// The sender has closed its end of this link.
struct LinkLost {
    std::uint64_t name;
};

/// Written straight into the peer's memory, so that it needs no credit.
struct Report {
    std::uint32_t released;
    std::uint32_t received;
    std::uint32_t control;
    std::uint32_t credits;
    std::uint64_t leaving; ///< 0, or one more than twice the credits that the sender has spent.
    std::uint64_t check;
};

/// Receive buffers beyond the window, which only control records may take.
inline constexpr std::uint32_t control_credits = 2;
inline constexpr std::uint32_t max_receive_window = 256;
inline constexpr std::uint32_t min_ring_size = 1U << 10;
inline constexpr std::uint32_t min_datagram_size = 256;

/// A longer message is cut, so that each piece is on the wire while the next is being copied.
constexpr std::size_t longest_payload(std::size_t eager_limit) {
    return eager_limit < 8256 ? eager_limit : 8256;
}

static_assert(sizeof(Card) == 16 && sizeof(Header) == 16 && sizeof(DatagramHeader) == 32 &&
              sizeof(Hello) == 24 && sizeof(RingOffer) == 24 && sizeof(Range) == 32 &&
              sizeof(AtomicRequest) == 48 && sizeof(Report) == 32);

template <typename T>
Bytes bytes_of(const T& value) {
    static_assert(std::has_unique_object_representations_v<T>, "padding would leak onto the wire");
    return std::as_bytes(std::span(&value, 1));
}

/// Removes a T from the front of `bytes`, if they are long enough.
template <typename T>
std::optional<T> take(Bytes& bytes) {
    if (bytes.size() < sizeof(T)) {
        return std::nullopt;
    }
    T value;
    std::memcpy(&value, bytes.data(), sizeof(T));
    bytes = bytes.subspan(sizeof(T));
    return value;
}

/// The 64-bit counter nearest to `near` that has this low half.
constexpr std::uint64_t widen(std::uint32_t low, std::uint64_t near) {
    const auto distance = static_cast<std::int32_t>(low - static_cast<std::uint32_t>(near));
    return near + static_cast<std::uint64_t>(std::int64_t{distance});
}

} // namespace ibring::wire
