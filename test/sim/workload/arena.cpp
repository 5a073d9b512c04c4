#include "sim/workload/arena.hpp"

#include "sim/fabric/check.hpp"

#include <algorithm>

namespace ibring::sim {

bool Arena::has_room() const {
    return std::ranges::find(taken_, false) != taken_.end();
}

std::span<std::byte> Arena::acquire(std::size_t length) {
    const auto slot = static_cast<std::size_t>(std::ranges::find(taken_, false) - taken_.begin());
    check(slot);
    taken_.at(slot) = true;
    const std::size_t offset =
        process_.node.network.random.pick({1, small_page, small_page, small_page + 77});
    return pages_.bytes().subspan(slot * slot_size + offset, length);
}

void Arena::release(std::span<std::byte> buffer) {
    const auto slot = static_cast<std::size_t>(buffer.data() - pages_.data()) / slot_size;
    std::memset(buffer.data(), std::to_integer<int>(unused), buffer.size());
    taken_[slot] = false;
    if (process_.node.network.random.one_in(4)) {
        process_.replace_pages(pages_.data() + slot * slot_size, slot_size);
    }
}

void Arena::check(std::size_t slot) const {
    const Bytes bytes = pages_.bytes().subspan(slot * slot_size, slot_size);
    require(bytes[0] == unused && same_bytes(bytes.first(slot_size - 1), bytes.subspan(1)),
            "rank {}'s memory at {:#x} was written outside a transfer", process_.id(),
            address_of(bytes.data()));
}

void Arena::check() const {
    for (std::size_t slot = 0; slot < slots; ++slot) {
        if (!taken_[slot]) {
            check(slot);
        }
    }
}

} // namespace ibring::sim
