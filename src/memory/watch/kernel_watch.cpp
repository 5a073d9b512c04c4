#include "memory/watch/kernel_watch.hpp"

#include <algorithm>

namespace ibring {

using State = Userfaultfd::State;

KernelWatch::KernelWatch() : PageWatch(WakeUp::open()), kernel_(queue()) {
    if (!address_space_.is_readable()) {
        throw Error("", "/proc/self/maps cannot be read", "mount /proc");
    }
}

KernelWatch::~KernelWatch() {
    if (adoptions_ == 0 || kernel_.in_forked_child()) {
        return;
    }
    // Our own list lacks the neighbours, and mappings that have moved or grown.
    address_space_.scan([this](const Mapping& mapping) {
        if (mapping.anonymous && kernel_.state_of(mapping.range) != State::unknown) {
            kernel_.release(mapping.range);
        }
        return true;
    });
}

bool KernelWatch::watch(AddressRange pages) {
    const SilentCalls::News news = silent_calls_.check();
    if (news != SilentCalls::News::none) {
        add_change(AddressRange::everything());
    }
    if (news == SilentCalls::News::unsure) {
        return false;
    }
    kernel_.await_reader();
    absorb_queue();
    while (pages.begin < pages.end) {
        const std::optional<std::uintptr_t> end = watched_up_to(pages);
        if (!end) {
            return false;
        }
        pages.begin = *end;
    }
    // The kernel had no unread event when we asked, so the reader has them all.
    kernel_.await_reader();
    return true;
}

void KernelWatch::note_traffic(std::size_t bytes) {
    address_space_.earn_scanning(bytes);
    kernel_.await_reader();
}

/// The end of the watched mapping that holds the first of these pages, once the kernel has confirmed it.
std::optional<std::uintptr_t> KernelWatch::watched_up_to(AddressRange pages) {
    for (bool adopted = false;; adopted = true) {
        if (const AddressRange* const known = adopted_.containing({pages.begin, pages.begin + 1})) {
            const State state = kernel_.state_of({pages.begin, std::min(pages.end, known->end)});
            if (state != State::unknown) {
                return state == State::enrolled ? std::optional(known->end) : std::nullopt;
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
    const std::optional<Neighbourhood> found = address_space_.around(
        address, [this](AddressRange other) { return kernel_.state_of(other) != State::enrolled; });
    if (!found) {
        return false;
    }
    // Whatever was here before may have been replaced without an event.
    forget(found->mapping);
    if (!kernel_.enrol(found->mapping)) {
        return false;
    }
    adopted_.insert(found->mapping, found->mapping);
    for (const AddressRange neighbour : found->neighbours) {
        forget(neighbour);
        // One that another library watches could not have merged with ours anyway.
        [[maybe_unused]] const bool enrolled = kernel_.enrol(neighbour);
    }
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

void KernelWatch::forget(AddressRange pages) {
    add_change(pages);
    unmapped(pages);
}

void KernelWatch::unmapped(AddressRange pages) {
    while (const AddressRange* const found = adopted_.overlapping(pages)) {
        const AddressRange range = *found;
        adopted_.erase(range);
        for (const AddressRange rest : {AddressRange{range.begin, pages.begin}, {pages.end, range.end}}) {
            if (rest.begin < rest.end) {
                adopted_.insert(rest, rest);
            }
        }
    }
}

} // namespace ibring
