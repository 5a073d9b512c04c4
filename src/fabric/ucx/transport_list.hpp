// What the user's UCX_TLS says about shared memory. UCP has no call that lists the transports in use.
#pragma once

#include <string_view>

namespace ibring::ucx {

struct SharedTransports {
    bool posix = true;
    bool sysv = true;
    bool cma = true;

    /// `list` is a value of UCX_TLS: names and aliases to allow, or after a "^" to exclude.
    static SharedTransports allowed_by(std::string_view list);
};

} // namespace ibring::ucx
