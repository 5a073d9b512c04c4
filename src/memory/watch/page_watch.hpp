// How the registration cache learns that the pages under an address have changed.
#pragma once

#include "ibring/error.hpp"
#include "ibring/settings.hpp"
#include "memory/address_range.hpp"
#include "memory/watch/change_queue.hpp"

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace ibring {

/// This class itself knows only what `report` tells it, which suits memory hooks and the simulator.
/// Only `report` is thread-safe.
class PageWatch {
public:
    /// `wake_descriptor` is from WakeUp::open, or -1 if nobody will sleep on this watch.
    explicit PageWatch(int wake_descriptor = -1) : queue_(wake_descriptor) {}
    virtual ~PageWatch() = default;

    /// Called before every look-up. True promises that `take_changes` now has every change to these pages
    /// since they were last watched, and will have every later one. False: leave the cache out this time.
    virtual bool watch(AddressRange /*pages*/) { return true; }

    /// Says that a buffer of this size is being moved. The watch keeps its own work in proportion.
    /// Afterwards `take_changes` has the changes that this thread has made.
    virtual void note_traffic(std::size_t /*bytes*/) {}

    /// Says that these pages are changing. Callable from any thread, even inside munmap or free.
    void report(const void* base, std::size_t length) noexcept {
        queue_.push({AddressRange::of(base, length).pages()});
    }

    [[nodiscard]] bool has_changes() const { return !queue_.empty() || !changes_.empty(); }
    std::vector<AddressRange> take_changes();

    [[nodiscard]] int wake_descriptor() const { return queue_.wake_up().descriptor(); }
    /// Consumes earlier wake-ups, and makes the descriptor readable as soon as `has_changes`.
    void arm();

protected:
    [[nodiscard]] ChangeQueue& queue() { return queue_; }
    /// Empties the queue into the changes, and calls `unmapped` on the way.
    void absorb_queue();
    void add_change(AddressRange pages) { changes_.push_back(pages); }

private:
    virtual void unmapped(AddressRange /*pages*/) {}

    std::vector<AddressRange> changes_;
    ChangeQueue queue_;
};

enum class WatchMode { userfaultfd, hooks, none };

struct WatchStatus {
    WatchMode mode = WatchMode::none;
    std::string reason; ///< Why this mode applies: a clause without a final full stop.
    std::string remedy; ///< Empty unless the kernel's watch was wanted and cannot be had.
};

[[nodiscard]] std::string_view to_string(WatchMode mode);

/// The mode that `choose_page_watch` would choose in this process, found by trying it.
[[nodiscard]] WatchStatus page_watch_status(const Settings& settings);

struct WatchChoice {
    /// Null when nothing may be cached. In hooks mode, the caller feeds `report` from its memory hooks.
    std::unique_ptr<PageWatch> watch;
    WatchStatus status;
};

[[nodiscard]] WatchChoice choose_page_watch(const Settings& settings);

} // namespace ibring
