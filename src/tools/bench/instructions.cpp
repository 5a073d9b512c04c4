#include "ibring/error.hpp"
#include "tools/bench/exchange.hpp"

#if __has_include(<valgrind/callgrind.h>)
#include <valgrind/callgrind.h>

#include <chrono>
#include <thread>

namespace ibring::bench {
namespace {

constexpr int warm_up = 200; // Long enough for any transport to connect and reach its fastest path.
constexpr int counted = 64;
constexpr auto time_to_land = std::chrono::milliseconds(40);

/// Leaves the CPU to the rank under callgrind, which needs it far more.
void wait_gently(MPI_Request& request) {
    for (int done = 0; done == 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE)) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
}

void answer(int partner) {
    std::uint64_t word = 0;
    for (int i = 0; i < warm_up + counted; ++i) {
        MPI_Request request = MPI_REQUEST_NULL;
        MPI_Irecv(&word, sizeof word, MPI_BYTE, partner, 0, MPI_COMM_WORLD, &request);
        wait_gently(request);
        MPI_Send(&word, sizeof word, MPI_BYTE, partner, 0, MPI_COMM_WORLD);
    }
}

void ask(int partner) {
    const std::uint64_t question = 0;
    std::uint64_t reply = 0;
    for (int i = 0; i < warm_up + counted; ++i) {
        if (i == warm_up / 2) {
            CALLGRIND_START_INSTRUMENTATION;
        }
        MPI_Request request = MPI_REQUEST_NULL;
        MPI_Irecv(&reply, sizeof reply, MPI_BYTE, partner, 0, MPI_COMM_WORLD, &request);
        if (i < warm_up) {
            MPI_Send(&question, sizeof question, MPI_BYTE, partner, 0, MPI_COMM_WORLD);
            wait_gently(request);
            continue;
        }
        CALLGRIND_TOGGLE_COLLECT;
        MPI_Send(&question, sizeof question, MPI_BYTE, partner, 0, MPI_COMM_WORLD);
        CALLGRIND_TOGGLE_COLLECT;
        CALLGRIND_DUMP_STATS_AT("MPI_Send");
        std::this_thread::sleep_for(time_to_land);
        CALLGRIND_TOGGLE_COLLECT;
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CALLGRIND_TOGGLE_COLLECT;
        CALLGRIND_DUMP_STATS_AT("MPI_Wait");
    }
    CALLGRIND_STOP_INSTRUMENTATION;
}

} // namespace

void mark_instructions(Pair pair) {
    if (pair.leads()) {
        ask(pair.partner());
    } else {
        answer(pair.partner());
    }
}

} // namespace ibring::bench

#else

void ibring::bench::mark_instructions(Pair /*pair*/) {
    throw Error("", "this program was built without valgrind/callgrind.h",
                "install Valgrind and build again");
}

#endif
