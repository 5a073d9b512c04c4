#include "fabric/ucx/process.hpp"

#include "common/os.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <random>
#include <string>

namespace ibring::ucx {
namespace {

std::uint64_t current_pid_space() {
    const std::string boot = boot_id();
    struct stat space{};
    if (boot.empty() || ::stat("/proc/self/ns/pid", &space) != 0) {
        return 0;
    }
    return std::hash<std::string>{}(boot) + space.st_ino;
}

} // namespace

Process Process::current() {
    std::random_device source;
    return {static_cast<std::uint64_t>(::getpid()), current_pid_space(),
            std::uniform_int_distribution<std::uint64_t>(1)(source)};
}

bool Process::sees_exit_of(const Process& other) const {
    return pid_space != 0 && pid_space == other.pid_space && ::kill(static_cast<pid_t>(other.pid), 0) != 0 &&
           errno == ESRCH;
}

} // namespace ibring::ucx
