#include "memory/watch/kernel_watch.hpp"

#include <algorithm>

namespace ibring {

using State = Userfaultfd::State;

KernelWatch::KernelWatch(std::size_t capacity)
    : PageWatch(WakeUp::open()), capacity_(capacity), kernel_(queue()) {
    if (!address_space_.is_readable()) {
        throw Error("", "/proc/self/maps cannot be read", "mount /proc");
    }
}

KernelWatch::~KernelWatch() {
    if (adoptions_ == 0 || kernel_.in_forked_child()) {
        return;
    }
    // A mapping stays enrolled when it moves or grows, so our own list may be incomplete.
    address_space_.scan([this](const Mapping& mapping) {
        if (mapping.anonymous && kernel_.state_of(mapping.range) != State::unknown) {
            kernel_.release(mapping.range);
        }
        return true;
    });
}

bool KernelWatch::watch(AddressRange pages) {
    kernel_.await_reader();
    absorb_queue();
    while (pages.begin < pages.end) {
        const std::optional<Watched> watched = watched_at(pages);
        if (!watched) {
            return false;
        }
        by_age_.splice(by_age_.end(), by_age_, *watched);
        pages.begin = (*watched)->end;
    }
    // The kernel had no unread event when we asked, so the reader has them all.
    kernel_.await_reader();
    return true;
}

/// The watched mapping that holds the first of these pages, once the kernel has confirmed it.
std::optional<KernelWatch::Watched> KernelWatch::watched_at(AddressRange pages) {
    for (bool adopted = false;; adopted = true) {
        if (const Watched* const watched = by_address_.containing({pages.begin, pages.begin + 1})) {
            const State state = kernel_.state_of({pages.begin, std::min(pages.end, (*watched)->end)});
            if (state != State::unknown) {
                return state == State::enrolled ? std::optional(*watched) : std::nullopt;
            }
        }
        if (adopted || !adopt(pages.begin)) {
            return std::nullopt;
        }
    }
}

bool KernelWatch::adopt(std::uintptr_t address) {
    if (!has_mappings_to_spare()) {
        return false;
    }
    while (by_age_.size() >= capacity_) {
        release_within(by_age_.front());
    }
    const std::optional<Mapping> mapping = address_space_.at_or_after(address);
    if (!mapping || mapping->range.begin > address) {
        return false;
    }
    // Whatever was here before may have been replaced without an event.
    forget(mapping->range);
    if (!mapping->anonymous || !kernel_.enrol(mapping->range)) {
        return false;
    }
    remember(mapping->range, by_age_.end());
    return true;
}

/// New memory does not merge with a watched neighbour, so watching can add to the count of mappings.
bool KernelWatch::has_mappings_to_spare() {
    constexpr std::size_t adoptions_per_count = 2048;
    if (++adoptions_ % adoptions_per_count == 0) {
        crowded_ = address_space_.is_crowded();
    }
    return !crowded_;
}

/// Releases the whole of each mapping that these pages are now part of.
void KernelWatch::release_within(AddressRange pages) {
    forget(pages);
    while (pages.begin < pages.end) {
        const std::optional<Mapping> mapping = address_space_.at_or_after(pages.begin);
        if (!mapping || !mapping->range.overlaps(pages)) {
            return;
        }
        if (mapping->anonymous) {
            forget(mapping->range);
            kernel_.release(mapping->range);
        }
        pages.begin = mapping->range.end;
    }
}

void KernelWatch::forget(AddressRange pages) {
    add_change(pages);
    unmapped(pages);
}

void KernelWatch::unmapped(AddressRange pages) {
    while (const Watched* const found = by_address_.overlapping(pages)) {
        const auto watched = *found;
        const AddressRange range = *watched;
        by_address_.erase(range);
        const auto next = by_age_.erase(watched);
        if (range.begin < pages.begin) {
            remember({range.begin, pages.begin}, next);
        }
        if (pages.end < range.end) {
            remember({pages.end, range.end}, next);
        }
    }
}

void KernelWatch::remember(AddressRange pages, Watched before) {
    by_address_.insert(pages, by_age_.insert(before, pages));
}

} // namespace ibring
