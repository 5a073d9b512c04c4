#include "sim/cluster/helper.hpp"

namespace ibring::sim {
namespace {

constexpr Time patience = 2ms;
constexpr Time patience_with_work = 50us;
constexpr Time wake_latency = 5us;
constexpr Time shortest_poll_period = 25us;
/// Longer than the real thread's, so that long pauses are cheap to simulate.
constexpr Time longest_poll_period = 100ms;

} // namespace

Helper::Helper(Node& node, Engine& engine, std::function<bool()> is_away)
    : node_(node), engine_(engine), is_away_(std::move(is_away)), self_(std::make_shared<Helper*>(this)) {
    node.interrupt = [this] {
        if (on_duty_) {
            sleeps_soundly_ = false;
            wake_at(node_.now() + wake_latency);
        }
    };
    engine.set_stand_in(this);
    note_polling({});
}

Helper::~Helper() {
    *self_ = nullptr;
    node_.interrupt = [] {};
    engine_.set_stand_in(nullptr);
}

// The engine's own time may be standing still.
void Helper::note_polling(Time /*now*/) {
    alarm_ = node_.now() + patience;
    wake_at(alarm_);
}

void Helper::expect_work() {
    alarm_ = node_.now() + patience_with_work;
    wake_at(alarm_);
}

void Helper::note_entry() {
    if (on_duty_) {
        on_duty_ = false;
        note_polling({});
    }
}

void Helper::note_departure() {
    wake_at(on_duty_ ? node_.now() : alarm_);
}

void Helper::wake_at(Time due) {
    due = std::max(due, node_.network.clock.now());
    if (due < next_wake_) {
        next_wake_ = due;
        node_.network.clock.at(due, [self = self_, due] {
            if (*self != nullptr && (*self)->next_wake_ == due) {
                (*self)->next_wake_ = Time::max();
                (*self)->wake();
            }
        });
    }
}

void Helper::wake() {
    const Time now = node_.network.clock.now();
    if (!on_duty_ && now < alarm_) {
        return wake_at(alarm_);
    }
    if (!is_away_()) {
        return;
    }
    if (now < node_.stopped_until) {
        return wake_at(node_.stopped_until);
    }
    if (!on_duty_) {
        on_duty_ = true;
        poll_period_ = shortest_poll_period;
        engine_.take_over();
    }
    ++wake_ups_;
    node_.network.trace("rank {}'s thread runs", node_.id);
    const std::uint64_t posts = node_.posts;
    const std::size_t moved = engine_.advance_alone();
    poll_period_ = node_.posts != posts ? shortest_poll_period : poll_period_;
    const Engine::Sleep sleep = engine_.may_sleep();
    sleeps_soundly_ = moved == 0 && !sleep.must_poll;
    if (moved != 0 || !node_.events.empty()) {
        return wake_at(node_.now() + 100ns);
    }
    if (sleep.until && !node_.network.model.mischief.stopped_clocks) {
        wake_at(std::max(*sleep.until, node_.now() + wake_latency));
    }
    if (sleep.must_poll) {
        wake_at(node_.now() + poll_period_);
        poll_period_ = std::min(2 * poll_period_, longest_poll_period);
    }
}

} // namespace ibring::sim
