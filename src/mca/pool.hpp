// Recycles the objects that describe operations, so that a steady stream allocates nothing.
#pragma once

#include <deque>
#include <vector>

namespace ibring::mca {

/// Owns every item, also those that are still out when it is destroyed. An item comes back as it was left.
template <typename Item>
class Pool {
public:
    Item& take() {
        if (idle_.empty()) [[unlikely]] {
            return items_.emplace_back();
        }
        Item& item = *idle_.back();
        idle_.pop_back();
        return item;
    }

    void give_back(Item& item) { idle_.push_back(&item); }

private:
    std::deque<Item> items_;
    std::vector<Item*> idle_;
};

} // namespace ibring::mca
