// Jobs with more peers than links: datagrams, the bound on links, and workers that come and go.
#include "support/counters.hpp"
#include "support/harness.hpp"
#include "support/stream.hpp"
#include "support/window.hpp"

using namespace mpitest;

namespace {

/// Exchanges short messages while either end wants more, which their tags say.
void talk_and_disconnect(MPI_Comm family, auto wants_more) {
    const Buffer out(8);
    const Buffer in(8);
    bool more = true;
    for (Seed seed = 0; more; ++seed) {
        const int tag = wants_more() ? 1 : 0;
        MPI_Status status;
        fill(out.bytes(), seed);
        MPI_Sendrecv(out.data(), 8, MPI_BYTE, 0, tag, in.data(), 8, MPI_BYTE, 0, MPI_ANY_TAG, family,
                     &status);
        verify(in.bytes(), seed);
        more = tag != 0 || status.MPI_TAG != 0;
    }
    MPI_Comm_disconnect(&family);
}

/// Waits until nothing is left of any worker but its number.
ibring::Counters settled() {
    while (counters().sessions + counters().links != 0) {
        progress_for_ms(20);
    }
    return counters();
}

} // namespace

// The argument is the size.
SCENARIO(every_pair) {
    all_to_all(argument_or(24), 1);
}

// Nothing but the send itself can have posted it, since reading counters makes no progress.
SCENARIO(first_message) {
    const Buffer buffer(8);
    if (!leads()) {
        receive(buffer.bytes(), 1, partner());
        return;
    }
    const auto before = counters();
    send(buffer.bytes(), 1, partner());
    const auto cost = since(before);
    CHECK_THAT(cost.datagram_sends, ==, 1);
    CHECK_THAT(cost.waited_sends + cost.connections, ==, 0);
}

// Each rank in turn uses every other's window, whose links it has lost to others in the meantime.
SCENARIO(windows_on_closed_links) {
    const Window window(Kind::created, 8);
    for (int round = 0; round < 2; ++round) {
        for (int step = 1; step < ranks(); ++step) {
            const int target = (rank() + step) % ranks();
            const std::int64_t one = 1;
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, window);
            MPI_Accumulate(&one, 1, MPI_INT64_T, target, window.at(target), 1, MPI_INT64_T, MPI_SUM, window);
            MPI_Win_unlock(target, window);
        }
    }
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK_THAT(*window.words(), ==, 2 * (ranks() - 1));
}

// The argument is how many workers. Every other one talks until it has a link, and a ring each way.
SCENARIO(spawn_leak) {
    const auto run_workers = [](std::size_t workers) {
        for (std::size_t worker = 0; worker < workers; ++worker) {
            const ibring::Counters before = counters();
            talk_and_disconnect(spawn("worker", 1, MPI_COMM_SELF), [&] {
                const ibring::Counters cost = since(before);
                return worker % 2 == 0 && (cost.ring_sends == 0 || cost.ring_receives == 0);
            });
        }
        return settled();
    };
    const ibring::Counters first = run_workers(2);
    const ibring::Counters last = run_workers(argument_or(4));
    fmt::print("pinned {} then {}; {} links were opened\n", first.pinned_bytes, last.pinned_bytes,
               last.connections);
    CHECK_THAT(last.connections, >, first.connections);
    CHECK_THAT(last.pinned_bytes, <=, first.pinned_bytes + 256 * kib); // A free list may have grown once.
}

SCENARIO(worker) {
    MPI_Comm family = MPI_COMM_NULL;
    MPI_Comm_get_parent(&family);
    talk_and_disconnect(family, [] { return false; });
}
