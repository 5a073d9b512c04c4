#include "fabric/verbs/connect/message.hpp"

#include "fabric/verbs/connect/codec.hpp"

#include <bit>

namespace ibring::verbs {
namespace {

constexpr std::uint16_t magic = 0x7269;

void message_fields(auto& codec, auto& mark, auto& message) {
    codec(mark, message.version, message.kind, message.from, message.to, message.attempt, message.from_rail,
          message.to_rail, message.high_water, message.queue_pair, message.terms.mtu,
          message.terms.max_inline, message.terms.read_depth, message.terms.max_transfer,
          message.terms.megabits);
}

/// These come first, so that a later version can lengthen the message and still be answered.
void envelope_fields(auto& codec, auto& datagram) {
    codec(datagram.type, datagram.source, datagram.destination, datagram.queue_key);
}

bool makes_sense(const Message& message) {
    if (message.kind > Message::Kind::wrong_version || message.from_rail >= max_rails ||
        message.to_rail >= max_rails) {
        return false;
    }
    if (message.kind > Message::Kind::accept || message.version != wire_version) {
        return true;
    }
    const Terms& terms = message.terms;
    return message.queue_pair < (1U << 24) && std::has_single_bit(terms.mtu) && terms.mtu >= 256 &&
           terms.mtu <= 4096 && terms.read_depth > 0 && terms.max_transfer > 0;
}

} // namespace

Terms negotiate(const Terms& a, const Terms& b) {
    return {std::min(a.mtu, b.mtu), std::min(a.max_inline, b.max_inline),
            std::min(a.read_depth, b.read_depth), std::min(a.max_transfer, b.max_transfer),
            std::min(a.megabits, b.megabits)};
}

std::vector<std::byte> encode(const Message& message) {
    Encoder out;
    message_fields(out, magic, message);
    return std::move(out.bytes);
}

std::vector<std::byte> encode(const Datagram& datagram) {
    Encoder out;
    envelope_fields(out, datagram);
    message_fields(out, magic, datagram.message);
    return std::move(out.bytes);
}

std::optional<Message> decode_message(Bytes bytes) {
    Decoder in(bytes);
    std::uint16_t mark = 0;
    Message message;
    message_fields(in, mark, message);
    if (in.overran() || mark != magic || !makes_sense(message)) {
        return std::nullopt;
    }
    return message;
}

std::optional<Datagram> decode_datagram(Bytes bytes) {
    Decoder in(bytes);
    Datagram datagram;
    envelope_fields(in, datagram);
    const auto message = decode_message(in.rest());
    if (!message || datagram.type > GidType::roce_v2) {
        return std::nullopt;
    }
    datagram.message = *message;
    return datagram;
}

} // namespace ibring::verbs
