#include "memory/pin_limit.hpp"

#include "memory/address_range.hpp"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <fstream>

namespace ibring {
namespace {

/// Root in a user namespace seems to have every capability, but the kernel still applies the limit.
bool in_user_namespace() {
    std::uint64_t inside = 0;
    std::uint64_t outside = 0;
    std::uint64_t count = 0;
    return std::ifstream("/proc/self/uid_map") >> inside >> outside >> count && count != UINT32_MAX;
}

bool may_lock_without_limit() {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
    return syscall(SYS_capget, &header, sets.data()) == 0 &&
           (sets[0].effective & (1U << CAP_IPC_LOCK)) != 0 && !in_user_namespace();
}

} // namespace

std::optional<std::size_t> locked_memory_limit() {
    rlimit limit{};
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY ||
        may_lock_without_limit()) {
        return std::nullopt;
    }
    return limit.rlim_cur;
}

std::size_t share_of_host_memory(std::size_t ranks_on_host) {
    const auto pages = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES));
    return pages / 2 / std::max<std::size_t>(ranks_on_host, 1) * page_size();
}

std::size_t default_pin_limit(std::size_t ranks_on_host) {
    const std::size_t share = share_of_host_memory(ranks_on_host);
    return std::min(share, locked_memory_limit().value_or(share));
}

} // namespace ibring
