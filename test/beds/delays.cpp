// A library to preload, which holds up the test programs' threads as a busy machine now and then would.
// ibring's own threads wake late, and the main thread stalls at any instruction.
#include "../model/host/next.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <string_view>
#include <thread>

namespace {

using namespace std::chrono_literals;

constexpr auto longest_connection_delay = 100ms;
constexpr auto longest_other_delay = 20ms;
constexpr auto longest_stall = 100ms;
/// Of the main thread's CPU time.
constexpr std::chrono::nanoseconds time_between_stalls = 40ms;

/// Safe in a signal handler.
void pause_up_to(std::chrono::microseconds longest) {
    const int error = errno;
    unsigned dice = 0;
    if (getrandom(&dice, sizeof dice, 0) > 0) {
        std::this_thread::sleep_for(std::chrono::microseconds(dice) % longest);
    }
    errno = error;
}

int wake_late(int result) {
    std::array<char, 16> name{};
    prctl(PR_GET_NAME, name.data());
    const std::string_view thread = name.data();
    if (thread == "ibring-verbs") {
        pause_up_to(longest_connection_delay);
    } else if (thread == "ibring-progress" || thread == "ibring-watch") {
        pause_up_to(longest_other_delay);
    }
    return result;
}

[[gnu::constructor]] void start_stalls() {
    const std::string_view program = program_invocation_short_name;
    if (!program.ends_with("-test") && program != "ibring-bench" && program != "ibring-check") {
        return;
    }
    struct sigaction action{};
    action.sa_handler = [](int) { pause_up_to(longest_stall); };
    action.sa_flags = SA_RESTART;
    sigaction(SIGRTMAX, &action, nullptr);

    sigevent event{.sigev_signo = SIGRTMAX, .sigev_notify = SIGEV_THREAD_ID};
    event._sigev_un._tid = gettid();
    timer_t timer{};
    timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer);
    const timespec period{.tv_nsec = time_between_stalls.count()};
    const itimerspec schedule{period, period};
    timer_settime(timer, 0, &schedule, nullptr);
}

} // namespace

#pragma GCC visibility push(default)

extern "C" int poll(pollfd* fds, nfds_t nfds, int timeout) {
    return wake_late(NEXT(poll)(fds, nfds, timeout));
}

extern "C" int ppoll(pollfd* fds, nfds_t nfds, const timespec* timeout, const sigset_t* ss) {
    return wake_late(NEXT(ppoll)(fds, nfds, timeout, ss));
}

#pragma GCC visibility pop
