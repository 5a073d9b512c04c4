// The progress thread, as an actor in virtual time. Like the real one it hears only of completions and
// events.
#pragma once

#include "engine/engine.hpp"
#include "sim/fabric/node.hpp"

namespace ibring::sim {

class Helper final : public StandIn {
public:
    /// Virtual time passes between the passes of a rank that really spins, so `is_away` says when it is not.
    Helper(Node& node, Engine& engine, std::function<bool()> is_away);
    ~Helper() override;

    void note_polling(Time now) override;
    void expect_work() override;
    /// The program is about to call the engine.
    void note_entry();
    /// It has begun to compute.
    void note_departure();

    [[nodiscard]] bool is_on_duty() const { return on_duty_; }
    /// True if the thread sleeps with no poll due, so that only an event or a timer could wake it.
    [[nodiscard]] bool sleeps_soundly() const { return on_duty_ && sleeps_soundly_; }
    [[nodiscard]] std::uint64_t wake_ups() const { return wake_ups_; }

private:
    void wake_at(Time due);
    void wake();

    Node& node_;
    Engine& engine_;
    std::function<bool()> is_away_;
    std::shared_ptr<Helper*> self_; ///< For the clock's actions, which may outlive it.
    Time alarm_{};
    Time next_wake_ = Time::max();
    Time poll_period_{};
    bool on_duty_ = false;
    bool sleeps_soundly_ = false;
    std::uint64_t wake_ups_ = 0;
};

} // namespace ibring::sim
