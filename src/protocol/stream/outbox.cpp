#include "protocol/stream/outbox.hpp"

namespace ibring {
namespace {

/// Even pieces keep both ends busy: a short last one would be waiting behind a long one's copy.
std::size_t next_piece(std::size_t remaining, std::size_t longest) {
    if (remaining <= longest) {
        return remaining;
    }
    const std::size_t pieces = (remaining + longest - 1) / longest;
    return std::min(longest, (remaining / pieces + 63) / 64 * 64);
}

} // namespace

Blocked Outbox::send(Stream& stream, Channel& channel, const Message& message) {
    const Payload whole{message.parts[0], message.parts[1]};
    const std::size_t longest = Stream::longest_payload(channel, wire::Lane::messages);
    for (;;) {
        const std::size_t length = next_piece(whole.size() - sent_of_first_, longest);
        const bool is_last = sent_of_first_ + length == whole.size();
        const wire::Kind last_kind = sent_of_first_ == 0 ? wire::Kind::message : wire::Kind::message_end;
        const Outgoing record{is_last ? last_kind : wire::Kind::message_part,
                              whole.slice(sent_of_first_, length), Urgency::data, message.tag};
        if (const Blocked blocked = stream.send(channel, record)) {
            return blocked;
        }
        if (is_last) {
            sent_of_first_ = 0;
            return {};
        }
        sent_of_first_ += length;
    }
}

Blocked Outbox::flush_messages(Stream& stream, Channel& channel, OperationQueue& finished) {
    while (!messages_.empty()) {
        auto& message = static_cast<Message&>(messages_.front());
        if (const Blocked blocked = send(stream, channel, message)) {
            return blocked;
        }
        messages_.pop_front();
        finish(finished, message, Status::ok);
    }
    return {};
}

Blocked Outbox::flush_control(Stream& stream, Channel& channel) {
    for (; !control_.empty(); control_.pop_front()) {
        if (const Blocked blocked =
                stream.send(channel, {control_.front().kind, {control_.front().payload()}})) {
            return blocked;
        }
    }
    return {};
}

void Outbox::discard(OperationQueue& finished, Status status) {
    while (!messages_.empty()) {
        Operation& message = messages_.front();
        messages_.pop_front();
        finish(finished, message, status);
    }
    sent_of_first_ = 0;
    control_.clear();
}

bool Reassembly::append(Bytes piece, std::size_t limit, Buffer& spare) {
    if (piece.empty() || joined_.size() + piece.size() > limit) {
        joined_ = {};
        return false;
    }
    if (joined_.empty()) {
        joined_.swap(spare);
        joined_.clear();
        joined_.reserve(limit);
    }
    joined_.insert(joined_.end(), piece.begin(), piece.end());
    return true;
}

} // namespace ibring
