// Address ranges with values, searchable in logarithmic time.
#pragma once

#include "memory/address_range.hpp"

#include <iterator>
#include <map>

namespace ibring {

/// Ranges may overlap, but the caller lets none contain another. Ordered by their ends, they are then
/// ordered by their beginnings too, so every search is one descent.
template <typename Value>
class RangeSet {
public:
    void insert(AddressRange range, Value value) { by_end_.emplace(range.end, Item{range.begin, value}); }
    void erase(AddressRange range) { by_end_.erase(range.end); }

    /// Each search returns null if no range qualifies.
    [[nodiscard]] const Value* containing(AddressRange range) const {
        const auto found = by_end_.lower_bound(range.end);
        return found != by_end_.end() && found->second.begin <= range.begin ? &found->second.value : nullptr;
    }

    [[nodiscard]] const Value* overlapping(AddressRange range) const {
        const auto found = by_end_.upper_bound(range.begin);
        return found != by_end_.end() && found->second.begin < range.end ? &found->second.value : nullptr;
    }

    [[nodiscard]] const Value* within(AddressRange range) const {
        const auto after = by_end_.upper_bound(range.end);
        if (after == by_end_.begin()) {
            return nullptr;
        }
        const Item& last = std::prev(after)->second;
        return last.begin >= range.begin ? &last.value : nullptr;
    }

private:
    struct Item {
        std::uintptr_t begin;
        Value value;
    };

    std::map<std::uintptr_t, Item> by_end_;
};

} // namespace ibring
