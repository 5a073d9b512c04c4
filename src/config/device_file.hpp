// The syntax of a device file.
#pragma once

#include "config/device_table.hpp"

namespace ibring {

struct DeviceFile {
    std::vector<DeviceTable::Section> sections;
    std::vector<Error> warnings; ///< One for each unknown key.
};

/// Checks every key and value, whichever device it is for. Throws Error, which names `origin` and the line.
DeviceFile parse_device_file(std::string_view text, std::string_view origin);

} // namespace ibring
