// The two calls that replace pages without a word to userfaultfd, and that can leave no trace in the
// mappings: madvise(MADV_GUARD_INSTALL) and shmat(SHM_REMAP). They are noticed on their way into the C
// library.
#pragma once

#include <cstdint>

namespace ibring {

/// Points each loaded object's import slots for these functions at wrappers that count and call through.
/// The C library's code is not touched, so UCX's and Open MPI's hooks, which rewrite it, go on working.
///
/// Nothing is redirected before the first `check`. After that the wrappers stay for the life of the process,
/// and so does the library that holds them.
class SilentCalls {
public:
    enum class News {
        none,
        some,   ///< Any page may have been replaced since the last check.
        unsure, ///< The same, and calls may still go unnoticed, since an object is being loaded.
    };

    SilentCalls();
    SilentCalls(const SilentCalls&) = delete;
    SilentCalls& operator=(const SilentCalls&) = delete;
    ~SilentCalls();

    /// Makes no system call unless objects have been loaded or unloaded.
    News check();

private:
    struct LoaderCounts {
        std::uint64_t loads = 0;
        std::uint64_t unloads = 0;
        bool operator==(const LoaderCounts&) const = default;
    };

    LoaderCounts redirected_; ///< When every object was last found to be redirected.
    std::uint64_t calls_ = 0;
    bool checked_ = false;
};

} // namespace ibring
