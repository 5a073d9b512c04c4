#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

namespace ibring {

/// Text from another process, with every byte that is not printable ASCII spelt as \xNN. It then cannot move
/// a terminal's cursor or break an encoding.
inline std::string printable(std::string_view text) {
    std::string safe;
    for (const char character : text) {
        const auto byte = static_cast<unsigned char>(character);
        safe += byte >= ' ' && byte <= '~' ? std::string(1, character) : fmt::format("\\x{:02x}", byte);
    }
    return safe;
}

} // namespace ibring
