// What waits for its turn in a stream, and the cutting of messages into records.
//
// A message that waits stays in its sender's buffer, so a backlog holds no pinned memory.
#pragma once

#include "protocol/host.hpp"
#include "protocol/stream/stream.hpp"

namespace ibring {

class Outbox {
public:
    [[nodiscard]] bool has_messages() const { return !messages_.empty(); }
    [[nodiscard]] std::size_t messages() const { return messages_.size(); }
    [[nodiscard]] const std::list<StoredRecord>& control() const { return control_; }

    /// Sends as much of a message as it can. No other may be waiting. After a block, the same message must be
    /// given to this function again, or to `push`.
    Blocked send(Stream& stream, Channel& channel, const Message& message);
    void push(Message& message) { messages_.push_back(message); }
    void push_control(wire::Kind kind, const Payload& payload) { control_.emplace_back(kind, 0, payload); }

    Blocked flush_messages(Stream& stream, Channel& channel, OperationQueue& finished);
    Blocked flush_control(Stream& stream, Channel& channel);

    /// The peer is gone.
    void discard(OperationQueue& finished, Status status);

private:
    OperationQueue messages_;
    std::size_t sent_of_first_ = 0; ///< Bytes.
    std::list<StoredRecord> control_;
};

/// Joins the pieces of one peer's message.
class Reassembly {
public:
    using Buffer = std::vector<std::byte>;

    [[nodiscard]] bool is_under_way() const { return !joined_.empty(); }

    /// A first piece starts in `spare`, if that has memory. False if the message is longer than `limit`.
    bool append(Bytes piece, std::size_t limit, Buffer& spare);
    Buffer take() { return std::exchange(joined_, {}); }

private:
    Buffer joined_;
};

} // namespace ibring
