#include "sim/fabric/clock.hpp"

#include <algorithm>

namespace ibring::sim {

void Clock::at(Time due, std::function<void()> action) {
    if (free_slots_.empty()) {
        free_slots_.push_back(actions_.size());
        actions_.emplace_back();
    }
    const std::size_t slot = free_slots_.back();
    free_slots_.pop_back();
    actions_[slot] = std::move(action);
    heap_.push_back({std::max(due, now_), scheduled_++, slot});
    std::push_heap(heap_.begin(), heap_.end(), std::greater<>());
}

bool Clock::step(Time limit) {
    if (heap_.empty() || heap_.front().due > limit) {
        now_ = std::max(now_, limit);
        return false;
    }
    std::pop_heap(heap_.begin(), heap_.end(), std::greater<>());
    const Entry entry = heap_.back();
    heap_.pop_back();
    now_ = entry.due;
    const std::function<void()> action = std::move(actions_[entry.slot]);
    free_slots_.push_back(entry.slot);
    action();
    return true;
}

void Clock::run_for(Time span) {
    const Time limit = now_ + span;
    while (step(limit)) {
    }
}

} // namespace ibring::sim
