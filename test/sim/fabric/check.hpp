// A broken rule ends the process: it may be found inside a destructor, and nothing after it can be trusted.
#pragma once

#include <fmt/core.h>

namespace ibring::sim {

[[noreturn]] void report_violation(fmt::string_view format, fmt::format_args arguments);

template <typename... Arguments>
[[noreturn]] void violation(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    report_violation(format, fmt::make_format_args(arguments...));
}

template <typename... Arguments>
void require(bool holds, fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    if (!holds) [[unlikely]] {
        report_violation(format, fmt::make_format_args(arguments...));
    }
}

} // namespace ibring::sim
