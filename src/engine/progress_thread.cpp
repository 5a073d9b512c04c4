#include "engine/progress_thread.hpp"

#include "common/os.hpp"

#include <poll.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>

#include <system_error>

namespace ibring {
namespace {

using namespace std::chrono_literals;

/// Taking over costs the program some tens of microseconds. It is put off while it finds nothing to do.
constexpr Time least_patience = 2ms;
constexpr Time most_patience = 8ms;
/// A program that is going to wait for its send has polled by then.
constexpr Time patience_with_work = 50us;
/// For what raises no event. The period doubles while nothing comes.
constexpr Time shortest_poll_period = 25us;
constexpr Time longest_poll_period = 4ms;

timespec to_timespec(Time time) {
    return {static_cast<time_t>(time / 1s), static_cast<long>((time % 1s).count())};
}

/// The thread shares a core with a rank that computes. Since Linux 6.12 it preempts that rank on waking only
/// if its time slice is the shorter one. Older kernels do so anyway, and ignore the request.
void ask_for_short_slices() {
    struct {
        std::uint32_t size;
        std::uint32_t policy;
        std::uint64_t flags;
        std::int32_t nice;
        std::uint32_t priority;
        std::uint64_t runtime, deadline, period;
    } attributes{};
    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) == 0 &&
        attributes.policy == SCHED_OTHER) {
        attributes.runtime = Time(100us).count();
        syscall(SYS_sched_setattr, 0, &attributes, 0);
    }
}

} // namespace

ProgressThread::ProgressThread(Engine& engine, Gate& gate, AnyFabric& fabric, PinnedMemory& memory,
                               Counters& counters, Observer* observer)
    : engine_(engine), gate_(gate), fabric_(fabric), memory_(memory), counters_(counters),
      observer_(observer), alarm_(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC)),
      patience_(least_patience) {
    if (alarm_.get() < 0) {
        throw Error("", "cannot make the progress thread's timer: " + std::generic_category().message(errno),
                    "raise the limit on open files (ulimit -n)");
    }
    gate_.admit_stand_in([this] { note_return(); });
    set_alarm(patience_);
    const SignalsBlocked blocked;
    thread_ = std::thread([this] { run(); });
    const Gate::Entered entered(gate_);
    engine_.set_stand_in(this);
}

ProgressThread::~ProgressThread() {
    stopping_ = true;
    set_alarm(1ns);
    thread_.join();
    const Gate::Entered entered(gate_);
    engine_.set_stand_in(nullptr);
}

void ProgressThread::note_polling(Time now) {
    if (called_at_ && now - *std::exchange(called_at_, std::nullopt) > patience_with_work) {
        spent_in_vain_ = {};
    }
    if (now >= next_push_) {
        push_alarm_back(now);
    }
    if (now >= next_look_ && observer_ != nullptr) {
        next_look_ = now + least_patience;
        observer_->program_looks(now);
    }
}

// So near an alarm reprograms the CPU's timer, which in a virtual machine can take longer than the send. A
// burst of sends shares one setting. A program that always waits for its sends gets none, once they have cost
// it as much as one late takeover would.
void ProgressThread::expect_work() {
    const Time now = fabric_.now();
    called_at_ = now;
    if (spent_in_vain_ < least_patience && now >= next_call_.load(std::memory_order_relaxed)) {
        next_call_.store(now + patience_with_work / 2, std::memory_order_relaxed);
        next_push_ = {};
        set_alarm(patience_with_work);
        spent_in_vain_ += fabric_.now() - now;
    }
}

void ProgressThread::note_return() {
    patience_ = was_useful_ ? least_patience : std::min(2 * patience_, most_patience);
    push_alarm_back(fabric_.now());
}

void ProgressThread::push_alarm_back(Time now) {
    next_push_ = now + patience_ / 2;
    next_call_ = Time{};
    set_alarm(patience_);
}

void ProgressThread::set_alarm(Time delay) {
    const itimerspec setting{.it_value = to_timespec(delay)};
    timerfd_settime(alarm_.get(), 0, &setting, nullptr);
}

void ProgressThread::run() {
    pthread_setname_np(pthread_self(), "ibring-progress");
    ask_for_short_slices();
    gate_.enable_fast_entry();
    for (Duty duty; !stopping_;) {
        const bool alarmed = sleep(duty);
        auto lock = gate_.resume();
        if (!lock && alarmed && !stopping_) {
            lock = gate_.take_over();
            if (lock) {
                was_useful_ = false;
                poll_period_ = shortest_poll_period;
                engine_.take_over();
            } else {
                set_alarm(least_patience); // The program is in a long call.
                next_call_ = Time{};
            }
        }
        try {
            duty = lock ? work() : Duty{};
        } catch (const std::exception&) {
            engine_.note_exception(std::current_exception());
            return;
        }
    }
}

bool ProgressThread::sleep(const Duty& duty) {
    std::array<pollfd, 4> descriptors{{{alarm_.get(), POLLIN},
                                       {observer_ != nullptr ? observer_->descriptor() : -1, POLLIN},
                                       {fabric_.wake_descriptor(), POLLIN},
                                       {memory_.wake_descriptor(), POLLIN}}};
    const timespec timeout = to_timespec(duty.timeout.value_or(Time{}));
    ppoll(descriptors.data(), duty.is_on ? descriptors.size() : 2, duty.timeout ? &timeout : nullptr,
          nullptr);
    if (descriptors[1].revents != 0) {
        observer_->on_readable();
    }
    std::uint64_t expirations = 0;
    return descriptors[0].revents != 0 && read(alarm_.get(), &expirations, sizeof expirations) > 0;
}

/// One pass, so that a program that comes back never waits for more.
ProgressThread::Duty ProgressThread::work() {
    const std::uint64_t requests_before = counters_.work_requests;
    std::size_t moved = engine_.advance_alone();
    if (moved == 0) {
        fabric_.arm();
        memory_.arm();
        moved = engine_.advance_alone(); // For what came just before the arming.
    }
    if (counters_.work_requests != requests_before) {
        was_useful_ = true;
        poll_period_ = shortest_poll_period;
    }
    const auto next_look = observer_ != nullptr ? observer_->stand_in_looks(fabric_.now()) : std::nullopt;
    if (moved != 0) {
        return {true, Time{}};
    }
    const Engine::Sleep allowed = engine_.may_sleep();
    Duty duty{true};
    if (allowed.until) {
        duty.timeout = std::max(Time{}, *allowed.until - fabric_.now());
    }
    if (next_look) {
        duty.timeout = std::min(duty.timeout.value_or(Time::max()), *next_look);
    }
    if (allowed.must_poll) {
        duty.timeout = std::min(duty.timeout.value_or(Time::max()), poll_period_);
        poll_period_ = std::min(2 * poll_period_, longest_poll_period);
    }
    return duty;
}

} // namespace ibring
