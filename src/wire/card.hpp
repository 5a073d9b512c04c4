// What a rank publishes about itself before any link exists.
#pragma once

#include "ibring/settings.hpp"
#include "wire/records.hpp"

#include <functional>
#include <string>
#include <vector>

namespace ibring {

struct PeerCard {
    wire::Card terms{};
    std::vector<std::byte> address;
};

/// An atomic that a device executes cannot move to another rail, nor be repeated. So a rank with several
/// rails has its CPU execute them.
inline bool offers_device_atomics(const Capabilities& capabilities) {
    return capabilities.atomics && capabilities.rails == 1;
}

std::vector<std::byte> make_card(const Settings& settings, const Capabilities& capabilities, Bytes address);

/// Throws Error if the card is malformed or its owner cannot work with this rank. `owner` names it.
PeerCard read_card(Bytes card, const Settings& settings, const std::function<std::string()>& owner);

} // namespace ibring
