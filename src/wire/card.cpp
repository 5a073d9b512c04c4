#include "wire/card.hpp"

#include "ibring/error.hpp"

#include <fmt/core.h>

namespace ibring {

std::vector<std::byte> make_card(const Settings& settings, const Capabilities& capabilities, Bytes address) {
    const wire::Card terms{
        .magic = wire::Card::expected_magic,
        .version = wire_version,
        .flags = static_cast<std::uint16_t>(
            (capabilities.shared_receives ? wire::Card::shared_receives : 0) |
            (offers_device_atomics(capabilities) ? wire::Card::device_atomics : 0)),
        .eager_limit = static_cast<std::uint32_t>(settings.eager_limit),
        .receive_window = static_cast<std::uint16_t>(settings.receive_window),
        .datagram_size = static_cast<std::uint16_t>(capabilities.datagrams.size),
    };
    std::vector<std::byte> card(sizeof terms + address.size());
    std::memcpy(card.data(), &terms, sizeof terms);
    std::copy(address.begin(), address.end(), card.begin() + sizeof terms);
    return card;
}

PeerCard read_card(Bytes card, const Settings& settings, const std::function<std::string()>& owner) {
    const std::string reinstall = "install the same ibring release on every host";
    const auto malformed = [&] {
        return Error("", fmt::format("{} published a malformed address", owner()), reinstall);
    };
    const auto terms = wire::take<wire::Card>(card);
    if (!terms || terms->magic != wire::Card::expected_magic) {
        throw malformed();
    }
    if (terms->version != wire_version) {
        throw Error("",
                    fmt::format("{} speaks wire version {}, and this rank speaks {}", owner(), terms->version,
                                wire_version),
                    reinstall);
    }
    if (terms->receive_window == 0 || terms->receive_window > wire::max_receive_window ||
        (terms->datagram_size != 0 && terms->datagram_size < wire::min_datagram_size)) {
        throw malformed();
    }
    // Receive buffers are sized by it before any peer is known, so it cannot be negotiated.
    if (terms->eager_limit != settings.eager_limit) {
        throw Error("",
                    fmt::format("{} has an eager limit of {} bytes, and this rank has {}", owner(),
                                terms->eager_limit, settings.eager_limit),
                    "give btl_ibring_eager_limit one value for the whole job");
    }
    return {*terms, {card.begin(), card.end()}};
}

} // namespace ibring
