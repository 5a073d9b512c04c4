// Which sessions have something to do, and what the others are waiting for. An idle pass visits none.
#pragma once

#include "protocol/channel/send_queue.hpp"

#include <boost/intrusive/set.hpp>

#include <bit>
#include <deque>

namespace ibring {

class Scheduler {
    struct Ready;
    struct Starved;
    struct Deliverable;
    using TimerHook =
        boost::intrusive::set_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

public:
    /// A session's places in the lists. It leaves them all when it is destroyed.
    class Entry : public ListHook<Ready>,
                  public ListHook<Starved>,
                  public ListHook<Deliverable>,
                  public TimerHook {
        friend Scheduler;
        Time deadline_{};
        std::uint32_t waits_ = 0; ///< One bit for each wait list that has it.
    };

    [[nodiscard]] bool has_sessions_to_serve() const { return has_ready() || has_starved() || has_waiters(); }

    // Sessions that can go on.
    void wake(Entry& entry) { add(ready_, entry); }
    [[nodiscard]] bool has_ready() const { return !ready_.empty(); }
    [[nodiscard]] const Entry* last_ready() const { return ready_.empty() ? nullptr : &ready_.back(); }
    Entry* next_ready() { return pop(ready_); }

    // Sessions that hold a message which can be delivered.
    void note_deliverable(Entry& entry) { add(deliverable_, entry); }
    [[nodiscard]] bool has_deliverable() const { return !deliverable_.empty(); }
    Entry& first_deliverable() { return deliverable_.front(); }
    Entry* next_deliverable() { return pop(deliverable_); }

    // Sessions that wait for a peer's report. It is written into memory and raises no event, so they are
    // polled in turn.
    void await_report(Entry& entry) { add(starved_, entry); }
    static void stop_awaiting_report(Entry& entry) { entry.ListHook<Starved>::unlink(); }
    [[nodiscard]] bool has_starved() const { return !starved_.empty(); }
    Entry& next_starved();

    // Sessions that wait for something shared, first come, first served.
    void wait_for(Entry& entry, Blocked resource);
    [[nodiscard]] bool has_waiters() const { return occupied_ != 0; }
    [[nodiscard]] std::size_t waiters(Blocked resource) const { return lists_[index(resource)].size(); }
    /// The longest waiter for something that `is_available`, or null.
    Entry* next_served(const auto& is_available) {
        for (std::uint32_t lists = occupied_; lists != 0; lists &= lists - 1) {
            const auto list = static_cast<std::size_t>(std::countr_zero(lists));
            if (is_available(resource_at(list))) {
                return &pop_waiter(list);
            }
        }
        return nullptr;
    }
    /// A free list may have become able to grow, and only trying shows it.
    void wake_first_waiters();
    /// For an entry that is about to be destroyed.
    void cancel_waits(Entry& entry);

    // Timers.
    /// Only ever brings a deadline forward.
    void set_timer(Entry& entry, Time deadline);
    [[nodiscard]] std::optional<Time> next_deadline() const;
    Entry* next_expired(Time now);

private:
    static constexpr auto first_shared = static_cast<std::size_t>(Resource::completion_room);
    static constexpr std::size_t list_count =
        (static_cast<std::size_t>(Resource::link_budget) - first_shared + 1) * max_rails;
    static_assert(list_count <= 32);

    struct Earlier {
        bool operator()(const Entry& a, const Entry& b) const { return a.deadline_ < b.deadline_; }
    };

    template <typename Tag>
    static void add(IntrusiveList<Entry, Tag>& list, Entry& entry) {
        if (!entry.ListHook<Tag>::is_linked()) {
            list.push_back(entry);
        }
    }
    template <typename Tag>
    static Entry* pop(IntrusiveList<Entry, Tag>& list) {
        if (list.empty()) {
            return nullptr;
        }
        Entry& entry = list.front();
        list.pop_front();
        return &entry;
    }

    static std::size_t index(Blocked resource) {
        assert(resource.on >= Resource::completion_room);
        return (static_cast<std::size_t>(resource.on) - first_shared) * max_rails + resource.rail;
    }
    static Blocked resource_at(std::size_t list) {
        return {static_cast<Resource>(list / max_rails + first_shared), static_cast<Rail>(list % max_rails)};
    }
    Entry& pop_waiter(std::size_t list);

    IntrusiveList<Entry, Ready> ready_;
    IntrusiveList<Entry, Starved> starved_;
    IntrusiveList<Entry, Deliverable> deliverable_;
    std::uint32_t occupied_ = 0; ///< One bit for each wait list that is not empty.
    std::array<std::deque<Entry*>, list_count> lists_;
    boost::intrusive::multiset<Entry, boost::intrusive::compare<Earlier>,
                               boost::intrusive::constant_time_size<false>>
        timers_;
};

} // namespace ibring
