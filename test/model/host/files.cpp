// Shows a process its host's devices in /sys and /dev, by sending those paths to the launcher's folder.
// Mounts would need root or a user namespace, which many containers forbid.
#undef _FORTIFY_SOURCE
#include "host/next.hpp"
#include "subnet/subnet.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

constexpr std::array modelled{"/sys/class/infiniband", "/dev/infiniband", "/sys/devices/system/node/online",
                              "/proc/sys/kernel/random/boot_id"};

/// It may run before any constructor, and inside an allocator, so it allocates nothing.
class Redirected {
public:
    explicit Redirected(const char* path) : path_(path) {
        const auto covers = [&](const char* start) {
            return std::strncmp(path, start, std::strlen(start)) == 0;
        };
        const char* folder = std::getenv(model::folder_variable);
        if (path_ != nullptr && folder != nullptr && std::ranges::any_of(modelled, covers)) {
            const char* host = std::getenv(model::host_variable);
            std::snprintf(text_.data(), text_.size(), "%s/%s%s", folder, host != nullptr ? host : "node0",
                          path);
            path_ = text_.data();
        }
    }
    operator const char*() const { return path_; }

private:
    const char* volatile path_; // The C library declares paths non-null, but some callers pass null.
    std::array<char, 512> text_;
};

mode_t mode_for(int flags, std::va_list rest) {
    return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
}

} // namespace

// The C library's headers use reserved names for the parameters.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

int open(const char* path, int flags, ...) {
    std::va_list rest;
    va_start(rest, flags);
    const mode_t mode = mode_for(flags, rest);
    va_end(rest);
    return NEXT(open)(Redirected(path), flags, mode);
}

int openat(int folder, const char* path, int flags, ...) {
    std::va_list rest;
    va_start(rest, flags);
    const mode_t mode = mode_for(flags, rest);
    va_end(rest);
    return NEXT(openat)(folder, Redirected(path), flags, mode);
}

FILE* fopen(const char* path, const char* mode) {
    return NEXT(fopen)(Redirected(path), mode);
}

DIR* opendir(const char* path) {
    return NEXT(opendir)(Redirected(path));
}

int stat(const char* path, struct stat* out) noexcept {
    return NEXT(stat)(Redirected(path), out);
}

int lstat(const char* path, struct stat* out) noexcept {
    return NEXT(lstat)(Redirected(path), out);
}

int statx(int folder, const char* path, int flags, unsigned mask, struct statx* out) noexcept {
    return NEXT(statx)(folder, Redirected(path), flags, mask, out);
}

int access(const char* path, int mode) noexcept {
    return NEXT(access)(Redirected(path), mode);
}

int faccessat(int folder, const char* path, int mode, int flags) noexcept {
    return NEXT(faccessat)(folder, Redirected(path), mode, flags);
}

ssize_t readlink(const char* path, char* out, std::size_t size) noexcept {
    return NEXT(readlink)(Redirected(path), out, size);
}

char* realpath(const char* path, char* out) noexcept {
    // dlsym may find the oldest realpath, which cannot allocate its result.
    char* found = canonicalize_file_name(Redirected(path));
    if (found == nullptr || out == nullptr) {
        return found;
    }
    std::snprintf(out, PATH_MAX, "%s", found);
    std::free(found);
    return out;
}

// On a 64-bit system these are the same functions.
[[gnu::alias("open")]] int open64(const char* path, int flags, ...);
[[gnu::alias("openat")]] int openat64(int folder, const char* path, int flags, ...);
[[gnu::alias("fopen")]] FILE* fopen64(const char* path, const char* mode);

} // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
