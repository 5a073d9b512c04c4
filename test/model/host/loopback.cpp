// Keeps the daemons of Open MPI 5 and later on 127.0.0.1. Their runtime, PRRTE, passes over a loopback
// interface when it starts a job on several hosts, so it is shown an alias that does not look like one.
#include "host/next.hpp"

#include <net/if.h>
#include <netinet/in.h>
#include <sys/ioctl.h>

#include <cstdarg>
#include <cstring>

namespace {

constexpr const char* alias = "lo:model";

bool is_about_interfaces(unsigned long request) {
    return request >= SIOCGIFCONF && request <= SIOCGIFINDEX;
}

void append_alias(ifconf& list, int room) {
    if (list.ifc_req == nullptr || list.ifc_len + static_cast<int>(sizeof(ifreq)) > room) {
        return;
    }
    ifreq& entry = list.ifc_req[list.ifc_len / sizeof(ifreq)];
    const sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    entry = {};
    std::strcpy(entry.ifr_name, alias);
    std::memcpy(&entry.ifr_addr, &address, sizeof address);
    list.ifc_len += sizeof(ifreq);
}

} // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int ioctl(int descriptor, unsigned long request, ...) noexcept {
    std::va_list rest;
    va_start(rest, request);
    void* const argument = va_arg(rest, void*);
    va_end(rest);
    const auto pass_on = [&] { return NEXT(ioctl)(descriptor, request, argument); };
    if (!is_about_interfaces(request) || dlsym(RTLD_DEFAULT, "prte_init") == nullptr) {
        return pass_on();
    }
    if (request == SIOCGIFCONF) {
        auto& list = *static_cast<ifconf*>(argument);
        const int room = list.ifc_len;
        const int result = pass_on();
        append_alias(list, result == 0 ? room : 0);
        return result;
    }
    auto& query = *static_cast<ifreq*>(argument);
    if (std::strncmp(query.ifr_name, alias, IFNAMSIZ) != 0) {
        return pass_on();
    }
    std::strcpy(query.ifr_name, "lo");
    const int result = pass_on();
    std::strcpy(query.ifr_name, alias);
    if (request == SIOCGIFFLAGS) {
        query.ifr_flags &= ~IFF_LOOPBACK;
    }
    return result;
}
