// MPI_THREAD_MULTIPLE; these scenarios need --threads.
#include "support/harness.hpp"
#include "support/stream.hpp"

#include <latch>
#include <thread>
#include <vector>

using namespace mpitest;

namespace {

constexpr int threads = 4;

/// The threads start together.
template <typename Body>
void on_every_thread(Body body) {
    std::latch start(threads);
    std::vector<std::jthread> running;
    running.reserve(threads);
    for (int thread = 0; thread < threads; ++thread) {
        running.emplace_back([&, thread] {
            start.arrive_and_wait();
            body(thread);
        });
    }
}

} // namespace

// As a job's first scenario, every thread makes the first send to every peer.
SCENARIO(threads_flood) {
    on_every_thread([](int thread) {
        const Stream stream{seed_of(thread), static_cast<int>(argument_or(100)), 100 * kib, thread};
        std::vector<Flood> floods;
        for (int step = 1; step < ranks(); ++step) {
            floods.emplace_back(stream, (rank() + step) % ranks());
        }
        for (int step = 1; step < ranks(); ++step) {
            stream.drain((rank() + step) % ranks());
        }
    });
}

// One thread unmaps its buffers while another's are in the pipeline or in the cache.
SCENARIO(threads_large) {
    on_every_thread([](int thread) {
        for (int round = 0; round < 6; ++round) {
            const Buffer buffer(mib + 4097 * thread, thread);
            for (int use = 0; use <= round % 3; ++use) {
                const Seed seed = seed_of(thread, round, use);
                (leads() == (thread % 2 == 0) ? mpitest::send : receive)(buffer.bytes(), seed, partner(),
                                                                         thread, MPI_COMM_WORLD);
            }
        }
    });
}

SCENARIO(threads_one_sided) {
    constexpr int slot = 20000;
    const Buffer exposed(threads * slot);
    MPI_Win window = MPI_WIN_NULL;
    MPI_Win_create(exposed.data(), exposed.count(), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
    on_every_thread([&](int thread) {
        const Buffer out(slot, 1);
        const Buffer back(slot, 3);
        for (int round = 0; round < 20; ++round) {
            const Seed seed = seed_of(rank(), thread, round);
            const int size = 1 + static_cast<int>(mixed_size(seed, slot - 1));
            fill(out.bytes().first(size), seed);
            MPI_Put(out.data(), size, MPI_BYTE, partner(), thread * slot, size, MPI_BYTE, window);
            MPI_Win_flush(partner(), window);
            MPI_Get(back.data(), size, MPI_BYTE, partner(), thread * slot, size, MPI_BYTE, window);
            MPI_Win_flush(partner(), window);
            verify(back.bytes().first(size), seed);
        }
    });
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
}
