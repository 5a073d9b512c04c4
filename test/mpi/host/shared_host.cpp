// What a host's ranks share: the pool of chunks, and the pin account.
#include "../../unit/ucx/forbid_call.hpp"
#include "support/counters.hpp"
#include "support/harness.hpp"
#include "support/window.hpp"

#include <sys/syscall.h>

#include <cstdlib>

using namespace mpitest;

namespace {

/// The first ranks of the job, which share its first host.
constexpr int roots = 8;

// Before main, since the segment is made inside MPI_Init.
const bool has_no_space =
    std::getenv("IBRING_TEST_FORBID_FALLOCATE") != nullptr && forbid_call(SYS_fallocate);

/// `count` gathers at once. MPI_Igather has every rank send to the root, where MPI_Gather would use a tree.
void gather_to(int root, std::size_t block, std::size_t count) {
    const std::size_t row = block * ranks();
    const Buffer mine(block * count);
    const Buffer all(rank() == root ? row * count : 1);
    std::vector<MPI_Request> requests(count);
    for (std::size_t i = 0; i < count; ++i) {
        fill(mine.bytes().subspan(i * block, block), seed_of(rank(), root, i));
    }
    MPI_Barrier(MPI_COMM_WORLD);
    for (std::size_t i = 0; i < count; ++i) {
        MPI_Igather(mine.data() + i * block, static_cast<int>(block), MPI_BYTE,
                    rank() == root ? all.data() + i * row : nullptr, static_cast<int>(block), MPI_BYTE, root,
                    MPI_COMM_WORLD, &requests[i]);
    }
    MPI_Waitall(static_cast<int>(count), requests.data(), MPI_STATUSES_IGNORE);
    for (std::size_t i = 0; rank() == root && i < count * ranks(); ++i) {
        verify(all.bytes().subspan(i * block, block), seed_of(i % ranks(), root, i / ranks()));
    }
}

void check_that_the_host_pinned_under_half() {
    MPI_Barrier(MPI_COMM_WORLD);
    const std::uint64_t own_peak = rank() < roots ? counters().pinned_peak : 0;
    std::uint64_t peaks = 0;
    MPI_Reduce(&own_peak, &peaks, 1, MPI_UINT64_T, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank() == 0) {
        const ibring::Counters now = counters();
        fmt::print("the host's peak is {} KiB, and its ranks' peaks add up to {} KiB\n",
                   now.host_pinned_peak / kib, peaks / kib);
        CHECK_THAT(now.host_ranks, ==, roots);
        CHECK_THAT(now.host_pinned_peak, >, own_peak);
        CHECK_THAT(2 * now.host_pinned_peak, <, peaks);
    }
}

} // namespace

// Short blocks are copied, which makes the root's lists grow. Long ones fill its pipelines.
SCENARIO(roots_in_turn) {
    for (int root = 0; root < roots; ++root) {
        gather_to(root, 64 * kib, 2);
        gather_to(root, 4 * mib, 1);
    }
    check_that_the_host_pinned_under_half();
}

// Only lists grow here. The argument is a pause between turns, in milliseconds. Without one, each root waits
// until its lists have shrunk.
SCENARIO(roots_of_many_senders) {
    for (int root = 0; root < roots; ++root) {
        gather_to(root, 64 * kib, 4);
        progress_for_ms(argument_or(0));
        while (argument().empty() && rank() == root && 2 * counters().pinned_bytes > counters().pinned_peak) {
            progress_for_ms(10);
        }
    }
    check_that_the_host_pinned_under_half();
}

// The first rank of each host registers the windows of all its ranks. The argument is each one's MiB.
SCENARIO(allocated_window) {
    const Window window(Kind::allocated, argument_or(1) * mib);
    const Buffer source(window.bytes().size());
    fill(source.bytes(), seed_of(rank()));
    window.epoch(Sync::fence, [&] { window.put(source.bytes(), 0); });
    verify(window.bytes(), seed_of(partner()));
}

SCENARIO(without_space) {
    CHECK(has_no_space);
    all_to_all(64 * kib, 1);
}
