// What the two ends say while they open a link, with either connector. No verbs calls.
#pragma once

#include "fabric/verbs/connect/pairing.hpp"

namespace ibring::verbs {

/// What one end can do on a link.
struct Terms {
    std::uint16_t mtu = 0; ///< Bytes: 256, 512, 1024, 2048 or 4096.
    std::uint16_t max_inline = 0;
    std::uint8_t read_depth = 0;
    std::uint32_t max_transfer = 0;
    std::uint32_t megabits = 0;
    bool degraded = false; ///< `mtu` is lower than the ports', because larger packets were dropped.

    bool operator==(const Terms&) const = default;
};

/// What both can do.
Terms negotiate(const Terms& a, const Terms& b);

struct Message {
    enum class Kind : std::uint8_t {
        request,
        accept,
        ready,  ///< The initiator has the accept, and can receive.
        cancel, ///< The initiator has given up the attempt that was accepted.
        // These refuse a request.
        crossed,        ///< The refuser's own request wins.
        stale,          ///< The request has been overtaken.
        cannot_open,    ///< For a reason that has no kind of its own.
        wrong_version,  ///< This value, and the fields up to `to_rail`, are the same in every version.
        no_memory,      ///< The refuser is at its locked-memory limit.
        no_queue_pairs, ///< Its device has none left, and it has no link to close.
        busy,           ///< It must close another link first.
        // A small packet each way, behind a request that has gone unanswered.
        probe,
        probe_reply,
    };

    std::uint16_t version = 0;
    Kind kind = Kind::request;
    PeerId from = 0;
    PeerId to = 0;
    std::uint64_t attempt = 0; ///< The initiator's number for it.
    Rail from_rail = 0;
    Rail to_rail = 0;

    /// In an accept: the acceptor has given up all its own attempts on this route up to this one.
    std::uint64_t high_water = 0;
    // In a request and an accept.
    std::uint32_t queue_pair = 0;
    Terms terms;

    [[nodiscard]] bool carries_terms() const { return kind == Kind::request || kind == Kind::accept; }
    bool operator==(const Message&) const = default;
};

/// A message with the way back, which UD does not tell reliably.
struct Datagram {
    Message message;
    GidType type = GidType::infiniband;
    Gid source{};
    Gid destination{};
    std::uint32_t queue_key = 0; ///< The sender's.
    bool needs_grh = false;      ///< The sender's port does.

    bool operator==(const Datagram&) const = default;
};

/// rdma_cm carries at most 56 bytes in a request.
inline constexpr std::size_t message_size = 56;
inline constexpr std::size_t datagram_size = message_size + 38;

std::vector<std::byte> encode(const Message& message);
std::vector<std::byte> encode(const Datagram& datagram);

// Both ignore padding, and give nothing for bytes that are not ours or make no sense.
std::optional<Message> decode_message(Bytes bytes);
std::optional<Datagram> decode_datagram(Bytes bytes);

} // namespace ibring::verbs
