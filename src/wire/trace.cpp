#include "wire/trace.hpp"

#include <fmt/core.h>

namespace ibring {

std::string_view name_of(wire::Kind kind) {
    switch (kind) {
#define IBRING_KIND(name)                                                                                    \
    case wire::Kind::name:                                                                                   \
        return #name;
        IBRING_KIND(message)
        IBRING_KIND(message_part)
        IBRING_KIND(message_end)
        IBRING_KIND(chunk_request)
        IBRING_KIND(chunk_grant)
        IBRING_KIND(chunk_release)
        IBRING_KIND(copy_request)
        IBRING_KIND(copy_data)
        IBRING_KIND(put_data)
        IBRING_KIND(atomic_request)
        IBRING_KIND(reply)
        IBRING_KIND(link_lost)
        IBRING_KIND(hello)
        IBRING_KIND(ring_offer)
        IBRING_KIND(ring_recall)
        IBRING_KIND(ring_return)
        IBRING_KIND(close_request)
        IBRING_KIND(close)
        IBRING_KIND(close_ack)
        IBRING_KIND(ack)
        IBRING_KIND(card)
        IBRING_KIND(goodbye)
        IBRING_KIND(goodbye_ack)
#undef IBRING_KIND
    }
    return "unknown";
}

std::string describe(const wire::Header& header) {
    return fmt::format("{} seq={} ack={} credits={} length={} tag={}", name_of(header.kind), header.sequence,
                       header.released, header.credits, header.length, header.tag);
}

} // namespace ibring
