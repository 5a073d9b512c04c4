// The syntax of a device file.
#pragma once

#include "config/device_table.hpp"

namespace ibring {

/// Checks every key and value, whichever device it is for. Throws Error, which names `origin` and the line.
std::vector<DeviceTable::Section> parse_device_file(std::string_view text, std::string_view origin);

} // namespace ibring
