// An adapter goes on working for a process that a signal has stopped.
#include "support/harness.hpp"
#include "support/pattern.hpp"

#include <unistd.h>

#include <csignal>
#include <fstream>

using namespace mpitest;

namespace {

void wait_until_stopped(pid_t pid) {
    for (std::string status; status.find(") T ") == std::string::npos; sleep_ms(5)) {
        std::getline(std::ifstream(fmt::format("/proc/{}/stat", pid)), status);
    }
}

} // namespace

// Between apparent hosts of the model, whose processes can signal each other.
SCENARIO(stopped_target) {
    const Buffer exposed(4 * kib);
    const Buffer out(kib);
    const Buffer back(kib);
    MPI_Win window = MPI_WIN_NULL;
    MPI_Win_create(exposed.data(), exposed.count(), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
    const auto put_and_get_back = [&](Seed seed) {
        fill(out.bytes(), seed);
        MPI_Put(out.data(), out.count(), MPI_BYTE, 1, 0, out.count(), MPI_BYTE, window);
        MPI_Win_flush(1, window);
        MPI_Get(back.data(), back.count(), MPI_BYTE, 1, 0, back.count(), MPI_BYTE, window);
        MPI_Win_flush(1, window);
        verify(back.bytes(), seed);
    };
    if (leads()) {
        put_and_get_back(1); // Connecting needs the target's CPU.
    }
    MPI_Barrier(MPI_COMM_WORLD);
    pid_t target = getpid();
    MPI_Bcast(&target, 1, MPI_INT, 1, MPI_COMM_WORLD);
    if (leads()) {
        wait_until_stopped(target);
        put_and_get_back(2);
        kill(target, SIGCONT);
    } else {
        sleep_ms(100); // The model answers for a process only if it was stopped outside the model's own code.
        raise(SIGSTOP);
        verify(exposed.bytes().first(kib), 2);
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
}
