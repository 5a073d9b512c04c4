// What the kernel says about this process.
#pragma once

#include "support/harness.hpp"

#include <fstream>
#include <string>

namespace mpitest {

/// A line of /proc/self/status, such as VmPin, in bytes.
inline std::size_t status_bytes(const std::string& name) {
    std::ifstream status("/proc/self/status");
    for (std::string line; std::getline(status, line);) {
        if (line.starts_with(name + ":")) {
            return std::stoull(line.substr(name.size() + 1)) * kib;
        }
    }
    fail("/proc/self/status lacks " + name);
}

} // namespace mpitest
