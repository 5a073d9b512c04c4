#pragma once

#include <fmt/format.h>

#include <array>
#include <cstdint>
#include <string>

namespace ibring::tools {

/// In the largest unit that keeps it exact: "8 B", "4 KiB", "4097 B".
inline std::string size_text(std::uint64_t bytes) {
    constexpr std::array units = {"B", "KiB", "MiB", "GiB"};
    std::size_t unit = 0;
    for (; unit + 1 < units.size() && bytes != 0 && bytes % 1024 == 0; ++unit) {
        bytes /= 1024;
    }
    return fmt::format("{} {}", bytes, units[unit]);
}

} // namespace ibring::tools
