#include "sim/workload/window.hpp"

#include "sim/fabric/check.hpp"

namespace ibring::sim {

Window::Window(Process& owner, std::size_t ranks)
    : owner_(owner.id()), pages_(words * sizeof(std::uint64_t) + ranks * lane_size, std::byte{0}) {
    for (std::size_t lane = 0; lane < ranks; ++lane) {
        lanes_.push_back({pages_.bytes().subspan(words * sizeof(std::uint64_t) + lane * lane_size, lane_size),
                          std::vector<std::byte>(lane_size)});
    }
    region = owner.engine().offer(pages_.data(), pages_.size(), RegionUse::window, nullptr);
    handle = region->handle;
}

void Window::Lane::check(PeerId owner) const {
    require(same_bytes(memory, expected), "rank {}'s window has wrong bytes in the lane at {:#x}", owner,
            address_of(memory.data()));
}

Window::Lane* Window::take_lane(Random& random) {
    Lane& lane = lanes_[random.below(lanes_.size())];
    if (std::exchange(lane.busy, true)) {
        return nullptr;
    }
    lane.check(owner_);
    return &lane;
}

Window::Update* Window::new_update(AtomicKind kind) {
    const bool adds = kind == AtomicKind::fetch_add;
    if (!adds || sum_bits_used_ == 64) {
        if (words_used_ == words) {
            return nullptr;
        }
        std::uint64_t* word = reinterpret_cast<std::uint64_t*>(pages_.data()) + words_used_++;
        if (!adds) {
            return &updates_.emplace_back(
                Update{word, 0x0102030405060708 + words_used_, ~std::uint64_t{0}, kind});
        }
        sum_ = word;
        sum_bits_used_ = 0;
    }
    const std::uint64_t one = std::uint64_t{1} << std::exchange(sum_bits_used_, sum_bits_used_ + field_bits);
    return &updates_.emplace_back(Update{sum_, one, one * ((1U << field_bits) - 1), kind});
}

void Window::finish(Update& update, Status status, std::uint64_t old_value) {
    update.status = status;
    check(update);
    if (status == Status::ok) {
        require((old_value & update.mask) == 0, "an atomic on rank {} saw its own effect", owner_);
        require((old_value & ~*update.word) == 0, "an atomic on rank {} returned a value never held", owner_);
    }
}

void Window::check(const Update& update) const {
    const std::uint64_t effect = *update.word & update.mask;
    require(effect == update.value || effect == 0, "an atomic on rank {} was repeated", owner_);
    require(effect != 0 || update.status != Status::ok, "an atomic on rank {} was lost", owner_);
}

void Window::check() const {
    for (const Lane& lane : lanes_) {
        if (!lane.busy) {
            lane.check(owner_);
        }
    }
    for (const Update& update : updates_) {
        check(update);
    }
}

} // namespace ibring::sim
