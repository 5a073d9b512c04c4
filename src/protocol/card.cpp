#include "protocol/card.hpp"

#include "ibring/error.hpp"

#include <fmt/core.h>

namespace ibring {

std::vector<std::byte> make_card(const Settings& settings, const Capabilities& capabilities, Bytes address) {
    const wire::Card terms{
        .magic = wire::Card::expected_magic,
        .version = wire_version,
        .shared_receives = static_cast<std::uint8_t>(capabilities.shared_receives),
        .atomics = static_cast<std::uint8_t>(capabilities.atomics),
        .eager_limit = static_cast<std::uint32_t>(settings.eager_limit),
        .receive_window = static_cast<std::uint32_t>(settings.receive_window),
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
    if (terms->receive_window == 0 || terms->receive_window > wire::max_receive_window) {
        throw malformed();
    }
    // Open MPI sizes a message by the sender's limit alone, so the two cannot be negotiated.
    if (terms->eager_limit != settings.eager_limit) {
        throw Error("",
                    fmt::format("{} has an eager limit of {} bytes, and this rank has {}", owner(),
                                terms->eager_limit, settings.eager_limit),
                    "give btl_ibring_eager_limit one value for the whole job");
    }
    return {*terms, {card.begin(), card.end()}};
}

} // namespace ibring
