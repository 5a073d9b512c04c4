#include "sim/fabric/check.hpp"

#include <cstdio>
#include <cstdlib>

namespace ibring::sim {

void report_violation(fmt::string_view format, fmt::format_args arguments) {
    std::fflush(stdout);
    fmt::print(stderr, "violation: {}\n", fmt::vformat(format, arguments));
    std::abort();
}

} // namespace ibring::sim
