// The value of if_include or if_exclude. A site gives one list to hosts of many kinds, so a word that names
// nothing on this host is no error. No verbs calls.
#pragma once

#include "fabric/verbs/discovery/discovery.hpp"

namespace ibring::verbs {

/// Applies a list to a usable port, and says whether the port remains. An interface or a subnet selects only
/// its own addresses, so that one VLAN of a port can be chosen or left out.
bool apply_port_list(std::string_view list, bool including, const Device& device, Port& port);

/// Whether a word of the list names the device itself, or one of its ports.
bool lists_device(std::string_view list, const Device& device);

/// What is wrong with the devices and ports that if_include names. Throws Error if it names none that is
/// usable.
std::vector<Error> check_included(std::string_view list, const std::vector<Device>& devices);

} // namespace ibring::verbs
