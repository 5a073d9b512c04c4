#include "memory/cache/registration_cache.hpp"

#include <bit>

namespace ibring {

Pin RegistrationCache::find(AddressRange range, Access access) {
    for (std::uint32_t rest = accesses_used_; rest != 0; rest &= rest - 1) {
        const auto held = static_cast<std::size_t>(std::countr_zero(rest));
        if (!allows(static_cast<Access>(held), access)) {
            continue;
        }
        if (const auto* const entry = by_access_[held].containing(range)) {
            registered_.splice(registered_.end(), registered_, *entry);
            return (*entry)->pin.share();
        }
    }
    return {};
}

bool RegistrationCache::make_room(std::size_t charge) {
    if (bytes_ + charge > max_bytes_ && !evict(bytes_ + charge - max_bytes_)) {
        return false;
    }
    return registered_.size() < max_entries_ || evict(1);
}

void RegistrationCache::insert(Pin pin, Access access, std::size_t charge) {
    const AddressRange range = AddressRange::of(pin.registration().base, pin.registration().length);
    Index& index = index_for(access);
    accesses_used_ |= 1U << static_cast<unsigned>(access);
    while (const auto* const redundant = index.within(range)) {
        drop(*redundant);
        ++counters_.cache_evictions;
    }
    index.insert(range, registered_.insert(registered_.end(), Entry{range, access, charge, std::move(pin)}));
    bytes_ += charge;
    ++counters_.cache_entries;
}

bool RegistrationCache::evict(std::size_t bytes) {
    auto end = registered_.begin();
    for (std::size_t freed = 0; freed < bytes; ++end) {
        if (end == registered_.end()) {
            return false;
        }
        freed += end->pin.is_shared() ? 0 : end->charge;
    }
    for (auto entry = registered_.begin(); entry != end;) {
        entry = entry->pin.is_shared() ? std::next(entry) : evict(entry);
    }
    return true;
}

bool RegistrationCache::evict_all() {
    std::size_t unused = 0;
    for (const Entry& entry : registered_) {
        unused += entry.pin.is_shared() ? 0 : entry.charge;
    }
    return unused != 0 && evict(unused);
}

void RegistrationCache::invalidate(AddressRange pages) {
    for (const Index& index : by_access_) {
        while (const auto* const stale = index.overlapping(pages)) {
            drop(*stale);
            ++counters_.cache_invalidations;
        }
    }
}

RegistrationCache::Entries::iterator RegistrationCache::evict(Entries::iterator entry) {
    sightings_.evicted(entry->range);
    ++counters_.cache_evictions;
    return drop(entry);
}

RegistrationCache::Entries::iterator RegistrationCache::drop(Entries::iterator entry) {
    index_for(entry->access).erase(entry->range);
    bytes_ -= entry->charge;
    --counters_.cache_entries;
    return registered_.erase(entry);
}

} // namespace ibring
