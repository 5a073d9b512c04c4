#include "memory/watch/page_watch.hpp"

#include "memory/watch/kernel_watch.hpp"

#include <algorithm>
#include <utility>

namespace ibring {
namespace {

struct Choice {
    std::unique_ptr<PageWatch> watch;
    WatchStatus status;
};

Choice choose(const Settings& settings) {
    if (settings.cache == CacheMode::off) {
        return {nullptr, {WatchMode::none, "btl_ibring_cache is off", ""}};
    }
    if (settings.cache == CacheMode::hooks) {
        return {std::make_unique<PageWatch>(WakeUp::open()),
                {WatchMode::hooks,
                 "btl_ibring_cache is hooks, and Open MPI's hooks miss some ways of changing pages", ""}};
    }
    try {
        // Enough for a mapping under each registered entry and each remembered one.
        const std::size_t mappings = std::max<std::size_t>(2 * settings.cache_entries, 64);
        return {std::make_unique<KernelWatch>(mappings),
                {WatchMode::userfaultfd, "the kernel reports changes to private, anonymous memory", ""}};
    } catch (const Error& refusal) {
        return {nullptr, {WatchMode::none, refusal.cause(), refusal.remedy()}};
    }
}

} // namespace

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
    return choose(settings).status;
}

std::unique_ptr<PageWatch> make_page_watch(const Settings& settings, const Log& log) {
    Choice choice = choose(settings);
    if (log.shows(Verbosity::connections)) {
        log.write("registration cache: " + std::string(to_string(choice.status.mode)) + ", since " +
                  choice.status.reason);
    }
    return std::move(choice.watch);
}

} // namespace ibring
