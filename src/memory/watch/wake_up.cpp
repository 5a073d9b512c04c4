#include "memory/watch/wake_up.hpp"

#include "ibring/error.hpp"

#include <sys/eventfd.h>
#include <sys/syscall.h>

#include <cerrno>
#include <cstdint>
#include <system_error>

namespace ibring {

int WakeUp::open() {
    const int descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (descriptor < 0) {
        throw Error("", "eventfd failed (" + std::generic_category().message(errno) + ")",
                    "raise the limit on open files (ulimit -n)");
    }
    return descriptor;
}

void WakeUp::arm() {
    if (descriptor() < 0) {
        return;
    }
    eventfd_t earlier = 0;
    eventfd_read(descriptor(), &earlier);
    armed_ = true;
}

void WakeUp::wake() noexcept {
    if (!armed_) {
        return;
    }
    const bool first = armed_.exchange(false);
    if (first) {
        // A profiler's wrapper of `write` might allocate, and the caller may be inside free.
        const std::uint64_t one = 1;
        syscall(SYS_write, descriptor(), &one, sizeof one);
    }
}

} // namespace ibring
