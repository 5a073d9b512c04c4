#include "fabric/verbs/handles.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/resource.h>

#include <system_error>

namespace ibring::verbs {
namespace {

std::string cannot(const std::string& what, int error) {
    // Some providers negate the number.
    return fmt::format("cannot {}: {}", what, std::generic_category().message(std::abs(error)));
}

} // namespace

Error resource_error(const std::string& device, const std::string& what, int error) {
    rlimit limit{};
    if (error == ENOMEM && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
        return {
            device,
            fmt::format("{}; the locked-memory limit is {} KiB", cannot(what, error), limit.rlim_cur / 1024),
            "raise it with ulimit -l, in /etc/security/limits.conf, or in the batch system's daemon"};
    }
    if (error == EMFILE) {
        return {device, cannot(what, error), "raise the limit on open files with ulimit -n"};
    }
    return {
        device, cannot(what, error),
        "look for the driver's reason in dmesg, and compare ibring-info's limits with the queue parameters"};
}

Error passing_error(const std::string& device, const std::string& what, int error) {
    return {device, cannot(what, error), ""};
}

void make_nonblocking(int fd) {
    fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
}

} // namespace ibring::verbs
