// Gives a process its modelled host's name, and that host's limit on locked memory.
#undef _FORTIFY_SOURCE
#include "host/next.hpp"
#include "subnet/subnet.hpp"

#include <linux/capability.h>
#include <netdb.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

namespace {

/// Under a limit, root gives up what sets it apart from an ordinary user in pinning and watching memory.
[[gnu::constructor]] void drop_privileges() {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
    if (std::getenv(model::memlock_variable) == nullptr || syscall(SYS_capget, &header, sets.data()) != 0) {
        return;
    }
    constexpr std::uint32_t dropped =
        1U << CAP_IPC_LOCK | 1U << CAP_SYS_PTRACE | 1U << CAP_SYS_RESOURCE | 1U << CAP_SYS_ADMIN;
    sets[0].effective &= ~dropped;
    sets[0].permitted &= ~dropped;
    syscall(SYS_capset, &header, sets.data());
    prctl(PR_SET_DUMPABLE, 1); // Root regains them at each exec, which would hide it from its peers.
}

} // namespace

// The C library's headers use reserved names for the parameters.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

int uname(utsname* out) noexcept {
    const auto result = static_cast<int>(syscall(SYS_uname, out));
    if (const char* host = std::getenv(model::host_variable); host != nullptr && result == 0) {
        std::snprintf(out->nodename, sizeof out->nodename, "%s", host);
    }
    return result;
}

int gethostname(char* name, std::size_t size) noexcept {
    utsname system{};
    const int result = uname(&system);
    std::snprintf(name, size, "%s", system.nodename);
    return result;
}

/// mpirun looks every host up. No name server is asked about the modelled ones.
int getaddrinfo(const char* name, const char* service, const addrinfo* hints, addrinfo** found) {
    return name != nullptr && model::host_named(name) ? EAI_NONAME
                                                      : NEXT(getaddrinfo)(name, service, hints, found);
}

/// The model locks nothing, so its limit need not be one that this user could set.
int getrlimit(__rlimit_resource_t resource, rlimit* limit) noexcept {
    if (resource != RLIMIT_MEMLOCK) {
        return prlimit(0, static_cast<__rlimit_resource>(resource), nullptr, limit);
    }
    const char* kib = std::getenv(model::memlock_variable);
    limit->rlim_cur = limit->rlim_max =
        kib != nullptr ? std::strtoull(kib, nullptr, 10) * 1024 : RLIM_INFINITY;
    return 0;
}

int getrlimit64(__rlimit_resource_t resource, rlimit64* limit) noexcept {
    return getrlimit(resource, reinterpret_cast<rlimit*>(limit));
}

} // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
