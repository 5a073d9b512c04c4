#include "subnet/process.hpp"

#include <fcntl.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

namespace model {

Liveness liveness_of(pid_t pid) {
    std::array<char, 128> text{};
    std::snprintf(text.data(), text.size(), "/proc/%d/stat", pid);
    const int file = open(text.data(), O_RDONLY | O_CLOEXEC);
    if (file < 0) {
        return errno == ENOENT || errno == ESRCH ? Liveness::gone : Liveness::running;
    }
    text = {};
    const ssize_t length = read(file, text.data(), text.size() - 3);
    close(file);
    // "PID (NAME) STATE ..."
    const char* name_end = std::strrchr(text.data(), ')');
    if (length <= 0 || name_end == nullptr || name_end[2] == 'Z' || name_end[2] == 'X') {
        return Liveness::gone;
    }
    return name_end[2] == 'T' || name_end[2] == 't' ? Liveness::stopped : Liveness::running;
}

bool SharedLock::contend(pid_t self) {
    constexpr int spins = 500;
    constexpr int yields = 20;
    for (int attempt = 0; attempt < spins + yields; ++attempt) {
        if (holder_.load(std::memory_order_relaxed) == 0 && take(0, self)) {
            return true;
        }
        if (attempt >= spins) {
            sched_yield();
        }
    }
    const pid_t holder = holder_;
    return holder != 0 && holder != self && liveness_of(holder) == Liveness::gone && take(holder, self);
}

void Doorbell::ring() {
    if (rung_.exchange(1) == 0) {
        syscall(SYS_futex, &rung_, FUTEX_WAKE, 1, nullptr, nullptr, 0);
    }
}

bool Doorbell::wait(Duration timeout) {
    const timespec limit{0, timeout.count()};
    syscall(SYS_futex, &rung_, FUTEX_WAIT, 0, timeout == Duration{} ? nullptr : &limit, nullptr, 0);
    return rung_.exchange(0) != 0;
}

} // namespace model
