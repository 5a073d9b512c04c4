// The thread that advances the engine while the program is away from MPI. It never calls Open MPI.
//
// While the program polls, it keeps pushing an alarm back, and the thread does not run at all. When the alarm
// goes off, the thread takes over, and sleeps on the fabric and on the memory's watch until the program
// returns.
#pragma once

#include "common/owned.hpp"
#include "engine/engine.hpp"
#include "engine/gate.hpp"

#include <thread>

namespace ibring {

/// Looks at the engine for an outside tool, on whichever thread is inside the gate anyway.
class Observer {
public:
    virtual ~Observer() = default;
    /// While this is readable, the thread calls `on_readable`, outside the gate. It may be -1.
    [[nodiscard]] virtual int descriptor() const = 0;
    virtual void on_readable() = 0;
    /// Every few milliseconds while the program polls.
    virtual void program_looks(Time now) = 0;
    /// Before the thread sleeps on duty. Returns how soon it wants to be called again, if it does.
    virtual std::optional<Time> stand_in_looks(Time now) = 0;
};

class ProgressThread final : private StandIn {
public:
    /// Nobody may be inside the gate, here or in the destructor. Throws Error.
    ProgressThread(Engine& engine, Gate& gate, AnyFabric& fabric, PinnedMemory& memory, Counters& counters,
                   Observer* observer = nullptr);
    ~ProgressThread() override;

private:
    /// What the thread sleeps on, besides the alarm.
    struct Duty {
        bool is_on = false;
        std::optional<Time> timeout;
    };

    // On the program's thread.
    void note_polling(Time now) override;
    void expect_work() override;
    void note_return();
    void push_alarm_back(Time now);

    // On this thread, but for the first.
    void set_alarm(Time delay);
    void run();
    /// True if the alarm has gone off.
    bool sleep(const Duty& duty);
    Duty work();

    Engine& engine_;
    Gate& gate_;
    AnyFabric& fabric_;
    PinnedMemory& memory_;
    Counters& counters_;
    Observer* observer_;
    OwnedDescriptor alarm_;
    std::atomic<bool> stopping_ = false;
    /// Until then, the alarm that `expect_work` set will do for more work. Whoever sets another clears it.
    std::atomic<Time> next_call_{};

    // Guarded by the gate.
    Time patience_; ///< How long the program may be away before the thread takes over.
    Time next_push_{};
    std::optional<Time> called_at_; ///< The last `expect_work`, until the program polls.
    Time spent_in_vain_{}; ///< On near alarms, since the program last stayed away long enough for one.
    Time next_look_{};
    Time poll_period_{};
    bool was_useful_ = false;

    std::thread thread_;
};

} // namespace ibring
