#include "deaf_watch.hpp"

#include <linux/ioctl.h>
#include <linux/userfaultfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdarg>

namespace {

std::atomic<bool> watch_is_deaf = false;

} // namespace

void mpitest::deafen_the_watch() {
    watch_is_deaf = true;
}

// The plugin finds this function before the C library's.
extern "C" [[gnu::visibility("default")]] int ioctl(int descriptor, unsigned long request, ...) noexcept {
    std::va_list rest;
    va_start(rest, request);
    void* const argument = va_arg(rest, void*);
    va_end(rest);
    if (!watch_is_deaf || _IOC_TYPE(request) != UFFDIO) {
        return static_cast<int>(syscall(SYS_ioctl, descriptor, request, argument));
    }
    errno = EINVAL; // To UFFDIO_CONTINUE, this is the answer for watched pages.
    return request == UFFDIO_CONTINUE ? -1 : 0;
}
