// Registrations kept for reuse.
#pragma once

#include "ibring/counters.hpp"
#include "memory/cache/range_set.hpp"
#include "memory/cache/sightings.hpp"
#include "memory/pin.hpp"

#include <array>
#include <list>

namespace ibring {

/// Each entry is one pin on exactly the bytes that were asked for, with exactly the access asked for.
/// Dropping an entry drops only that pin, so a transfer that shares it goes on undisturbed.
class RegistrationCache {
public:
    RegistrationCache(Counters& counters, Sightings& sightings, std::size_t max_bytes,
                      std::size_t max_entries)
        : counters_(counters), sightings_(sightings), max_bytes_(max_bytes), max_entries_(max_entries) {}
    RegistrationCache(const RegistrationCache&) = delete;
    RegistrationCache& operator=(const RegistrationCache&) = delete;
    ~RegistrationCache() { counters_.cache_entries -= registered_.size(); }

    [[nodiscard]] bool could_hold(std::size_t charge) const {
        return max_entries_ != 0 && charge <= max_bytes_;
    }

    /// A registration that contains the range and allows the access, or an empty pin.
    Pin find(AddressRange range, Access access);

    /// Evicts until one more entry is within the cache's limits. False if entries in use prevent that.
    bool make_room(std::size_t charge);
    /// Follows a `find` that missed and a `make_room` that succeeded.
    void insert(Pin pin, Access access, std::size_t charge);

    /// Evicts unused entries, least recently used first, to free `bytes`. If they cannot, it evicts none.
    bool evict(std::size_t bytes);
    /// False if no entry was unused.
    bool evict_all();

    void invalidate(AddressRange pages);

private:
    struct Entry {
        AddressRange range;
        Access access = Access::local_read;
        std::size_t charge = 0;
        Pin pin;
    };
    /// Least recently used first.
    using Entries = std::list<Entry>;
    using Index = RangeSet<Entries::iterator>;

    Index& index_for(Access access) { return by_access_[static_cast<std::size_t>(access)]; }
    Entries::iterator evict(Entries::iterator entry);
    Entries::iterator drop(Entries::iterator entry);

    Counters& counters_;
    Sightings& sightings_;
    std::size_t max_bytes_;
    std::size_t max_entries_;
    std::size_t bytes_ = 0;
    Entries registered_;
    std::array<Index, static_cast<std::size_t>(Access::all) + 1> by_access_;
    std::uint32_t accesses_used_ = 0; ///< A bit for each index that has ever had an entry.
};

} // namespace ibring
