#include "fabric/ucx/transport_list.hpp"

#include "common/text.hpp"

namespace ibring::ucx {

SharedTransports SharedTransports::allowed_by(std::string_view list) {
    const bool excludes = list.starts_with('^');
    SharedTransports named{false, false, false};
    for (std::string_view name : split(list.substr(excludes ? 1 : 0), ',')) {
        name.remove_prefix(name.starts_with('\\') ? 1 : 0); // "This transport, and not an alias."
        const bool all = name == "all" || name == "sm" || name == "shm";
        named.posix |= all || name == "mm" || name == "posix";
        named.sysv |= all || name == "mm" || name == "sysv";
        named.cma |= all || name == "cma";
    }
    return excludes ? SharedTransports{!named.posix, !named.sysv, !named.cma} : named;
}

} // namespace ibring::ucx
