#include "memory/watch/page_watch.hpp"

#include "memory/watch/kernel_watch.hpp"

#include <cstdlib>
#include <utility>

namespace ibring {

namespace {

/// These tools unmap memory while they hold a lock that the reader would need.
const char* serialising_tool() {
#if defined(__SANITIZE_THREAD__)
    return "ThreadSanitizer";
#else
    const char* const preloaded = std::getenv("LD_PRELOAD");
    const bool valgrind =
        preloaded != nullptr && std::string_view(preloaded).find("vgpreload") != std::string::npos;
    return valgrind ? "Valgrind" : nullptr;
#endif
}

} // namespace

WatchChoice choose_page_watch(const Settings& settings) {
    if (settings.cache == CacheMode::off) {
        return {nullptr, {WatchMode::none, "btl_ibring_cache is off", ""}};
    }
    if (settings.cache == CacheMode::hooks) {
        return {std::make_unique<PageWatch>(WakeUp::open()),
                {WatchMode::hooks,
                 "btl_ibring_cache is hooks, and Open MPI's hooks miss some ways of changing pages", ""}};
    }
    if (const char* const tool = serialising_tool()) {
        return {nullptr, {WatchMode::none, std::string("userfaultfd does not work under ") + tool, ""}};
    }
    try {
        return {std::make_unique<KernelWatch>(),
                {WatchMode::userfaultfd, "the kernel reports changes to private, anonymous memory", ""}};
    } catch (const Error& refusal) {
        return {nullptr, {WatchMode::none, refusal.cause(), refusal.remedy()}};
    }
}

void PageWatch::absorb_queue() {
    while (const std::optional<PageChange> change = queue_.pop()) {
        changes_.push_back(change->range);
        if (change->unmapped) {
            unmapped(change->range);
        }
    }
}

void PageWatch::arm() {
    // A change that comes between these two steps is seen by one of them, or by both.
    queue_.wake_up().arm();
    if (has_changes()) {
        queue_.wake_up().wake();
    }
}

std::vector<AddressRange> PageWatch::take_changes() {
    absorb_queue();
    return std::exchange(changes_, {});
}

std::string_view to_string(WatchMode mode) {
    switch (mode) {
    case WatchMode::userfaultfd:
        return "userfaultfd";
    case WatchMode::hooks:
        return "hooks";
    case WatchMode::none:
        break;
    }
    return "off";
}

WatchStatus page_watch_status(const Settings& settings) {
    return choose_page_watch(settings).status;
}

} // namespace ibring
