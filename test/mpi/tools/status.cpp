// Jobs that are held up in some way, in which one rank runs ibring-status on its own job.
#include "common/owned.hpp"
#include "support/harness.hpp"
#include "support/pattern.hpp"

#include <poll.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <functional>

namespace mpitest {
namespace {

const std::string briefly = "--interval 0.3";

std::string status(const std::string& options, const std::function<void()>& meanwhile) {
    const ibring::Owned<FILE, pclose> pipe(
        popen(fmt::format("'{}' {} {}", IBRING_STATUS, options, getppid()).c_str(), "r"));
    CHECK(pipe != nullptr);
    pollfd output{fileno(pipe.get()), POLLIN, 0};
    while (meanwhile && poll(&output, 1, 0) == 0) {
        meanwhile();
    }
    std::string text;
    for (std::array<char, 4096> line{}; std::fgets(line.data(), line.size(), pipe.get()) != nullptr;) {
        text += line.data();
    }
    return text;
}

/// The other ranks reach their places in their own time, so this asks until the answer has all the words.
void await_status(const std::string& options, std::initializer_list<std::string> words,
                  const std::function<void()>& meanwhile = {}) {
    for (int attempt = 0;; ++attempt) {
        const std::string text = status(options, meanwhile);
        const auto is_said = [&](const std::string& part) { return text.find(part) != std::string::npos; };
        if (std::ranges::all_of(words, is_said)) {
            std::fputs(text.c_str(), stdout);
            return;
        }
        if (attempt == 40) {
            fail("ibring-status says:\n" + text);
        }
    }
}

} // namespace

SCENARIO(one_rank_computes) {
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank() == 2) {
        await_status(
            briefly,
            {fmt::format("Ranks 0-1, 3 wait for rank 2 (process {}), which has been outside MPI", getpid()),
             "waits for rank 2 on ", "MPI_Allreduce"});
    }
    int sum = 1;
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK_THAT(sum, ==, ranks());
}

SCENARIO(one_rank_is_stopped) {
    int process = getpid();
    MPI_Bcast(&process, 1, MPI_INT, 1, MPI_COMM_WORLD);
    if (rank() == 0) {
        kill(process, SIGSTOP);
        await_status(briefly + " --json",
                     {fmt::format("Rank 1 (process {}): it is stopped", process), R"("state": "silent")"});
        kill(process, SIGCONT);
    }
}

SCENARIO(all_receive_first) {
    int got = -1;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Irecv(&got, 1, MPI_INT, (rank() + ranks() - 1) % ranks(), 77, MPI_COMM_WORLD, &request);
    if (rank() == 0) {
        await_status(briefly, {"Ranks 0-3 wait for each other", "a message with tag 77"},
                     [] { progress_for_ms(1); });
    } else {
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    const int token = 5;
    MPI_Send(&token, 1, MPI_INT, (rank() + 1) % ranks(), 77, MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_THAT(got, ==, token);
}

// Two ranks exchange long messages until the verdict names the port of the argument, or if there is none,
// until it says that all is well.
SCENARIO(under_traffic) {
    const Buffer out(256 * kib);
    const Buffer in(out.size());
    Seed seed = 0;
    const auto step = [&](int more) {
        MPI_Bcast(&more, 1, MPI_INT, 0, MPI_COMM_WORLD);
        exchange(out.bytes(), in.bytes(), ++seed, partner());
        return more != 0;
    };
    if (rank() == 0) {
        // A lost packet stalls the exchange for longer than a brief look lasts.
        await_status(argument().empty() ? briefly : "",
                     {argument().empty() ? "Messages are moving" : "on the way through port " + argument()},
                     [&] { step(1); });
    }
    while (step(0)) {
    }
}

} // namespace mpitest
