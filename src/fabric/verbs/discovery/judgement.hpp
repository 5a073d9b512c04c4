// Whether a port is usable, and with which partition and GIDs. No verbs calls.
#pragma once

#include "fabric/verbs/discovery/discovery.hpp"

namespace ibring::verbs {

/// Fills the members of `port` that follow from its facts and the settings.
void judge(Port& port, const Settings& settings);

/// The IP addresses at which rdma_cm can reach the port.
std::vector<Subnet> routable_addresses(const Port& port);

/// Whether two ports with these partition keys may talk: the same partition, and one a full member.
constexpr bool share_partition(std::uint16_t a, std::uint16_t b) {
    return ((a ^ b) & 0x7fff) == 0 && ((a | b) & 0x8000) != 0;
}

} // namespace ibring::verbs
