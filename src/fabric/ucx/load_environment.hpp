// UCX's libraries read a few options in their constructors, so whoever loads them must set those first.
// This header needs no UCX.
#pragma once

#include <cstdlib>
#include <vector>

namespace ibring::ucx {

/// While this lives, loading UCX installs no signal handler, patches no memory call and starts no thread.
/// The user's own values win, and the environment is left as it was found.
class LoadEnvironment {
public:
    LoadEnvironment() {
        suggest("UCX_ERROR_SIGNALS", "");
        suggest("UCX_DEBUG_SIGNO", "0");
        suggest("UCX_HANDLE_ERRORS", "none");
        suggest("UCX_MEM_EVENTS", "n");
        suggest("UCX_MEMTYPE_CACHE", "n");
        suggest("UCX_VFS_ENABLE", "n");
    }
    ~LoadEnvironment() {
        for (const char* name : added_) {
            ::unsetenv(name);
        }
    }
    LoadEnvironment(const LoadEnvironment&) = delete;
    LoadEnvironment& operator=(const LoadEnvironment&) = delete;

private:
    void suggest(const char* name, const char* value) {
        if (std::getenv(name) == nullptr && ::setenv(name, value, 0) == 0) {
            added_.push_back(name);
        }
    }

    std::vector<const char*> added_;
};

} // namespace ibring::ucx
