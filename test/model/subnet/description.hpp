// The little language in which a test describes ports.
#pragma once

#include "subnet/port.hpp"

#include <string>

namespace model {

/// Applies "[HOST/][DEVICE[:PORT]] PROPERTY[=VALUE]...". Naming a device or a port makes it exist.
/// Throws std::invalid_argument.
void describe(Ports& ports, const std::string& statement);

} // namespace model
