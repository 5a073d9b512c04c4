// Virtual time: it moves only from one scheduled action to the next.
#pragma once

#include "ibring/fabric.hpp"

#include <functional>
#include <vector>

namespace ibring::sim {

using namespace std::chrono_literals;

class Clock {
public:
    [[nodiscard]] Time now() const { return now_; }

    /// Actions due at the same time run in the order given.
    void at(Time due, std::function<void()> action);
    void after(Time delay, std::function<void()> action) { at(now_ + delay, std::move(action)); }

    /// Runs the next action due by `limit`. If there is none, moves to `limit` and returns false.
    /// An action may call this too.
    bool step(Time limit);
    void run_for(Time span);

private:
    struct Entry {
        Time due;
        std::uint64_t order;
        std::size_t slot;

        bool operator>(const Entry& other) const {
            return due != other.due ? due > other.due : order > other.order;
        }
    };

    Time now_ = 1s;
    std::uint64_t scheduled_ = 0;
    std::vector<Entry> heap_;
    std::vector<std::function<void()>> actions_;
    std::vector<std::size_t> free_slots_;
};

} // namespace ibring::sim
