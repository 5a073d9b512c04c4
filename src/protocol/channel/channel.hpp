// One way for records to reach a peer: a link, or datagrams.
#pragma once

#include "memory/pool/free_list.hpp"
#include "wire/payload.hpp"

namespace ibring {

/// What something that cannot go on is waiting for.
enum class Resource : std::uint8_t {
    none,
    // One peer's own.
    credits, ///< Or acknowledgements: room at the peer.
    slots,   ///< Room in a link's send queue.
    link,    ///< Any open link.
    // Shared by all who use a rail.
    completion_room,
    small_buffers,
    large_buffers,
    staging_buffers,
    datagram_slots,
    link_budget, ///< Shared by all rails, and named with rail 0.
};

struct [[nodiscard]] Blocked {
    Resource on = Resource::none;
    Rail rail = 0;

    explicit operator bool() const { return on != Resource::none; }
};

/// How many slots a request must leave free, so that the more urgent kinds never wait behind it.
enum class Urgency : std::uint8_t { report = 0, control = 2, data = 4 };

/// How far this rank has come through the peer's records, as the wire carries it.
struct Acks {
    std::uint32_t released = 0;
    std::uint32_t received = 0;
    std::uint32_t control = 0;

    static Acks of(const wire::QueueHeader& record) {
        return {record.header.released, record.received, record.control};
    }
    bool operator==(const Acks&) const = default;
};

struct Outgoing {
    wire::Kind kind;
    Payload payload;
    Urgency urgency = Urgency::control;
    std::uint8_t tag = 0;
    std::uint64_t sequence = 0;

    [[nodiscard]] wire::Header header(std::uint32_t released, std::uint32_t credits) const {
        return {static_cast<std::uint32_t>(sequence),       released, credits,
                static_cast<std::uint16_t>(payload.size()), kind,     tag};
    }
    [[nodiscard]] wire::QueueHeader header(const Acks& acks, std::uint32_t credits) const {
        return {header(acks.released, credits), acks.received, acks.control};
    }
};

/// A payload in the pinned buffer that it was sent from, which can serve for a replay too.
struct SentCopy {
    Lease buffer;
    Bytes payload;
};

class Channel {
public:
    virtual ~Channel() = default;

    [[nodiscard]] virtual std::size_t longest_payload() const = 0;
    /// Sends the record to the peer's receive queue, or does nothing. It may fill in `copy`.
    virtual Blocked send(const Outgoing& record, const Acks& acks, SentCopy& copy) = 0;

    /// A ring takes new message records instead, paces them by its own space, and keeps them for a replay.
    /// 0 if there is none.
    [[nodiscard]] virtual std::size_t longest_ring_payload() const { return 0; }
    virtual Blocked append_to_ring(const Outgoing& /*record*/, std::uint32_t /*released*/) {
        return {Resource::link};
    }
    /// Posts what has been appended.
    virtual void flush_ring() {}
};

} // namespace ibring
