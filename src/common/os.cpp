#include "common/os.hpp"

#include <unistd.h>

#include <array>
#include <climits>
#include <cstdint>
#include <fstream>

namespace ibring {

std::string first_line(const std::string& path) {
    std::string line;
    std::getline(std::ifstream(path), line);
    return line;
}

std::string host_name() {
    std::array<char, HOST_NAME_MAX + 1> name{};
    gethostname(name.data(), name.size() - 1);
    return name.data();
}

std::string boot_id() {
    return first_line("/proc/sys/kernel/random/boot_id");
}

bool in_user_namespace() {
    std::uint64_t inside = 0;
    std::uint64_t outside = 0;
    std::uint64_t count = 0;
    return std::ifstream("/proc/self/uid_map") >> inside >> outside >> count && count != UINT32_MAX;
}

SignalsBlocked::SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved_);
}

SignalsBlocked::~SignalsBlocked() {
    pthread_sigmask(SIG_SETMASK, &saved_, nullptr);
}

} // namespace ibring
