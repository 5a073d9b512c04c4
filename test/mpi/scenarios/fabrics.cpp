// Peers and paths that are neither healthy nor gone.
#include "model/control.hpp"
#include "support/harness.hpp"
#include "support/pattern.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

using namespace mpitest;

// Must come first. Rank 1 is stopped, as at a breakpoint, before anybody has spoken to it. The argument is
// for how many seconds.
SCENARIO(stopped_before_contact) {
    const Buffer buffer(100 * kib);
    if (rank() == 0) {
        sleep_ms(1000);
        send(buffer.bytes(), 1, 1);
        return;
    }
    const auto seconds = static_cast<unsigned>(argument_or(10));
    const pid_t stopped = getpid();
    const pid_t waker = fork();
    if (waker == 0) {
        sleep(seconds);
        kill(stopped, SIGCONT);
        _exit(0);
    }
    CHECK(waker > 0 && raise(SIGSTOP) == 0);
    waitpid(waker, nullptr, 0);
    receive(buffer.bytes(), 1, 0);
}

// On the model: node0's first cable starts to drop packets of more than 1024 bytes.
SCENARIO(path_narrows) {
    const Buffer out(2 * mib, 1);
    const Buffer in(out.size(), 3);
    for (Seed round = 0; round < 20; ++round) {
        if (round == 5 && rank() == 0) {
            model::change("node0/model0 path_mtu=1024");
        }
        exchange(out.bytes(), in.bytes(), round, partner());
    }
}

// Both ends of a pair put small blocks and get single words at once, which on iWARP makes short reads cross.
SCENARIO(two_way_puts) {
    constexpr int block = 1024;
    const int blocks = static_cast<int>(argument_or(1024));
    const Buffer out(static_cast<std::size_t>(blocks) * block);
    const Buffer back(static_cast<std::size_t>(blocks) * 8);
    const Buffer target(out.size());
    MPI_Win window = MPI_WIN_NULL;
    // An allocated window would be shared memory on one host.
    MPI_Win_create(target.data(), target.count(), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
    for (Seed round = 0; round < 4; ++round) {
        fill(out.bytes(), seed_of(round, rank()));
        for (int i = 0; i < blocks; ++i) {
            MPI_Put(out.data() + i * block, block, MPI_BYTE, partner(), i * block, block, MPI_BYTE, window);
        }
        MPI_Win_flush(partner(), window);
        for (int i = 0; i < blocks; ++i) {
            MPI_Get(back.data() + i * 8, 8, MPI_BYTE, partner(), i * 8, 8, MPI_BYTE, window);
        }
        MPI_Win_flush(partner(), window);
        CHECK(std::ranges::equal(back.bytes(), out.bytes().first(back.size())));
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Win_sync(window);
        verify(target.bytes(), seed_of(round, partner()));
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
}
