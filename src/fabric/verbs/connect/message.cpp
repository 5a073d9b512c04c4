#include "fabric/verbs/connect/message.hpp"

#include "fabric/verbs/connect/codec.hpp"

#include <bit>

namespace ibring::verbs {
namespace {

constexpr std::uint16_t magic = 0x7269;

/// The MTU travels as its number of binary digits.
void message_fields(auto& codec, auto& mark, auto& message, auto& mtu_width) {
    codec(mark, message.version, message.kind, message.from, message.to, message.attempt, message.from_rail,
          message.to_rail, message.high_water, message.queue_pair, mtu_width, message.terms.degraded,
          message.terms.max_inline, message.terms.read_depth, message.terms.max_transfer,
          message.terms.megabits);
}

void put_message(Encoder& out, const Message& message) {
    const auto mtu_width = static_cast<std::uint8_t>(std::bit_width(message.terms.mtu));
    message_fields(out, magic, message, mtu_width);
}

/// These come first, so that a later version can lengthen the message and still be answered.
void envelope_fields(auto& codec, auto& datagram) {
    codec(datagram.type, datagram.source, datagram.destination, datagram.queue_key, datagram.needs_grh);
}

bool makes_sense(const Message& message) {
    if (message.kind > Message::Kind::probe_reply || message.from_rail >= max_rails ||
        message.to_rail >= max_rails) {
        return false;
    }
    if (!message.carries_terms() || message.version != wire_version) {
        return true;
    }
    const Terms& terms = message.terms;
    return message.queue_pair < (1U << 24) && terms.mtu >= smallest_mtu && terms.mtu <= largest_mtu &&
           terms.read_depth > 0 && terms.max_transfer > 0;
}

} // namespace

Terms negotiate(const Terms& a, const Terms& b) {
    return {std::min(a.mtu, b.mtu),
            std::min(a.max_inline, b.max_inline),
            std::min(a.read_depth, b.read_depth),
            std::min(a.max_transfer, b.max_transfer),
            std::min(a.megabits, b.megabits),
            a.degraded || b.degraded};
}

std::vector<std::byte> encode(const Message& message) {
    Encoder out;
    put_message(out, message);
    return std::move(out.bytes);
}

std::vector<std::byte> encode(const Datagram& datagram) {
    Encoder out;
    envelope_fields(out, datagram);
    put_message(out, datagram.message);
    return std::move(out.bytes);
}

std::optional<Message> decode_message(Bytes bytes) {
    Decoder in(bytes);
    std::uint16_t mark = 0;
    Message message;
    std::uint8_t mtu_width = 0;
    message_fields(in, mark, message, mtu_width);
    message.terms.mtu = mtu_width <= 16 ? static_cast<std::uint16_t>(1U << mtu_width >> 1) : 0;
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
