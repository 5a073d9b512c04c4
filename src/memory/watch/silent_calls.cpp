#include "memory/watch/silent_calls.hpp"

#include "memory/watch/imports.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sys/shm.h>
#include <sys/syscall.h>

#include <array>
#include <atomic>

namespace ibring {
namespace {

constexpr int guard_install = 102; // Linux 6.13's MADV_GUARD_INSTALL.
constexpr long process_madvise_number = 440;

std::atomic<std::uint64_t> calls = 0;

/// One instance for each wrapped function. `is_silent` judges a call by its arguments.
template <int distinct, auto is_silent, typename Result, typename... Arguments>
struct Wrapper {
    static inline std::atomic<Result (*)(Arguments...)> real = nullptr;

    static Result call(Arguments... arguments) {
        if (!is_silent(arguments...)) {
            return real.load()(arguments...);
        }
        const Result result = real.load()(arguments...);
        ++calls;
        return result;
    }

    static Redirection redirection(const char* name) {
        void* const function = imported_function(name);
        real = reinterpret_cast<Result (*)(Arguments...)>(function);
        return {name, function, reinterpret_cast<void*>(&call)};
    }
};

bool guards(void* /*base*/, std::size_t /*length*/, int advice) {
    return advice == guard_install;
}

bool guards_ranges(int /*process*/, const void* /*ranges*/, std::size_t /*count*/, int advice,
                   unsigned /*flags*/) {
    return advice == guard_install;
}

bool attaches_over(int /*segment*/, const void* /*base*/, int flags) {
    return (flags & SHM_REMAP) != 0;
}

/// syscall(2) is variadic, but Linux's calling conventions pass its integers as they pass any others.
bool does_either(long number, long /*first*/, long /*second*/, long third, long fourth, long /*fifth*/,
                 long /*sixth*/) {
    return (number == SYS_madvise && static_cast<int>(third) == guard_install) ||
           (number == process_madvise_number && static_cast<int>(fourth) == guard_install) ||
           (number == SYS_shmat && (third & SHM_REMAP) != 0);
}

const std::array<Redirection, 5>& redirections() {
    static const std::array all{
        Wrapper<0, guards, int, void*, std::size_t, int>::redirection("madvise"),
        Wrapper<1, guards, int, void*, std::size_t, int>::redirection("posix_madvise"),
        Wrapper<2, guards_ranges, ssize_t, int, const void*, std::size_t, int, unsigned>::redirection(
            "process_madvise"),
        Wrapper<3, attaches_over, void*, int, const void*, int>::redirection("shmat"),
        Wrapper<4, does_either, long, long, long, long, long, long, long, long>::redirection("syscall"),
    };
    return all;
}

} // namespace

// The constructor and the destructor take the loader's main lock, which `check` must not: the thread that
// holds that lock may be waiting for the one that checks.
SilentCalls::SilentCalls() {
    redirections();
}

SilentCalls::~SilentCalls() {
    Dl_info self{};
    if (checked_ && dladdr(&calls, &self) != 0) {
        dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
    }
}

SilentCalls::News SilentCalls::check() {
    checked_ = true;
    LoaderCounts now;
    dl_iterate_phdr(
        [](dl_phdr_info* object, std::size_t /*size*/, void* counts) {
            *static_cast<LoaderCounts*>(counts) = {object->dlpi_adds, object->dlpi_subs};
            return 1;
        },
        &now);
    bool missed = false;
    if (now != redirected_) {
        const Redirected outcome = redirect_imports(redirections());
        if (outcome.unfinished) {
            return News::unsure;
        }
        // An object may have made such a call before we reached it, or have come and gone.
        missed = outcome.changed_any || now.unloads != redirected_.unloads;
        redirected_ = now;
    }
    const std::uint64_t earlier = calls_;
    calls_ = calls;
    return missed || calls_ != earlier ? News::some : News::none;
}

} // namespace ibring
