// What a rank publishes about itself before any link exists.
#pragma once

#include "ibring/settings.hpp"
#include "ibring/wire.hpp"

#include <functional>
#include <string>
#include <vector>

namespace ibring {

struct PeerCard {
    wire::Card terms{};
    std::vector<std::byte> address;
};

std::vector<std::byte> make_card(const Settings& settings, const Capabilities& capabilities, Bytes address);

/// Throws Error if the card is malformed or its owner cannot work with this rank. `owner` names it.
PeerCard read_card(Bytes card, const Settings& settings, const std::function<std::string()>& owner);

} // namespace ibring
