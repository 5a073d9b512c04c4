#include "protocol/peer/scheduler.hpp"

namespace ibring {

Scheduler::Entry& Scheduler::next_starved() {
    Entry& entry = *pop(starved_);
    starved_.push_back(entry);
    return entry;
}

void Scheduler::wait_for(Entry& entry, Blocked resource) {
    const std::size_t list = index(resource);
    const std::uint32_t bit = 1U << list;
    if ((entry.waits_ & bit) == 0) {
        entry.waits_ |= bit;
        occupied_ |= bit;
        lists_[list].push_back(&entry);
    }
}

Scheduler::Entry& Scheduler::pop_waiter(std::size_t list) {
    Entry& entry = *lists_[list].front();
    lists_[list].pop_front();
    entry.waits_ &= ~(1U << list);
    if (lists_[list].empty()) {
        occupied_ &= ~(1U << list);
    }
    return entry;
}

void Scheduler::wake_first_waiters() {
    for (std::size_t list = 0; list < list_count; ++list) {
        if (!lists_[list].empty() && resource_at(list).on != Resource::link_budget) {
            wake(*lists_[list].front());
        }
    }
}

void Scheduler::cancel_waits(Entry& entry) {
    for (; entry.waits_ != 0; entry.waits_ &= entry.waits_ - 1) {
        const auto list = static_cast<std::size_t>(std::countr_zero(entry.waits_));
        std::erase(lists_[list], &entry);
        if (lists_[list].empty()) {
            occupied_ &= ~(1U << list);
        }
    }
}

[[gnu::noinline]] void Scheduler::set_timer(Entry& entry, Time deadline) {
    if (entry.TimerHook::is_linked()) {
        if (entry.deadline_ <= deadline) {
            return;
        }
        entry.TimerHook::unlink();
    }
    entry.deadline_ = deadline;
    timers_.insert(entry);
}

std::optional<Time> Scheduler::next_deadline() const {
    return timers_.empty() ? std::nullopt : std::optional(timers_.begin()->deadline_);
}

Scheduler::Entry* Scheduler::next_expired(Time now) {
    if (timers_.empty() || timers_.begin()->deadline_ > now) {
        return nullptr;
    }
    Entry& entry = *timers_.begin();
    entry.TimerHook::unlink();
    return &entry;
}

} // namespace ibring
