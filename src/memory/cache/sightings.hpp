// Which buffers come back, and so may be worth a registration that is kept.
#pragma once

#include "memory/address_range.hpp"

#include <cstdint>
#include <list>
#include <unordered_map>

namespace ibring {

/// What is known of a buffer. It guides the choice between copying and registering, and promises nothing.
struct Sighting {
    enum class Kind : std::uint8_t {
        cached,      ///< A registration is at hand.
        seen,        ///< Used before, and its pages are not known to have changed since.
        fresh,       ///< New, or at an address whose pages keep changing.
        uncacheable, ///< Shared, file-backed, too large, or the cache is off.
    };

    Kind kind = Kind::fresh;
    std::uint32_t earlier_uses = 0; ///< At least 1 if `seen`.
};

/// A buffer is known by its first address. Watching pages costs system calls, and slows their unmapping,
/// so a buffer is watched only once it comes back. Each time that this turns out in vain, because the pages
/// change soon or cannot be watched, the address must come back twice as often before the next try.
class Sightings {
public:
    /// Beyond `capacity` buffers, it forgets the least recently seen.
    explicit Sightings(std::size_t capacity) : capacity_(capacity) {}

    /// Counts a use. `watch()` tries to watch the buffer's pages, and says whether it could.
    template <typename Watch>
    Sighting count(AddressRange range, Watch watch) {
        if (!is_due(range)) {
            return count_latest();
        }
        // This may report changes, but it adds and removes no buffer.
        const bool watched = watch();
        return begin_watching(watched);
    }

    void pages_changed(AddressRange pages);

    /// The buffer must earn its place again, or a working set larger than the cache would thrash it.
    void evicted(AddressRange range);

private:
    enum class State : std::uint8_t { waiting, refused, watched };

    struct Buffer {
        AddressRange range;
        State state = State::waiting;
        std::uint32_t setbacks = 0;
        std::uint32_t wait = 1; ///< Uses still to pass before it is watched.
        std::uint32_t uses = 0; ///< With the pages that are watched.
    };

    /// Makes this buffer the latest, and says whether the time has come to watch it.
    bool is_due(AddressRange range);
    Sighting count_latest();
    Sighting begin_watching(bool watched);
    static void set_back(Buffer& buffer, State state);

    std::size_t capacity_;
    std::list<Buffer> by_age_; ///< The latest is last.
    std::unordered_map<std::uintptr_t, std::list<Buffer>::iterator> by_address_;
};

} // namespace ibring
