// Which way the module's limits and registrations make a message go. Needs eager_limit=4k and
// burst_limit=32k.
#include "support/counters.hpp"
#include "support/harness.hpp"
#include "support/pattern.hpp"

using namespace mpitest;

namespace {

constexpr std::size_t burst_limit = 32 * kib;

ibring::Counters cost_of_exchange(std::size_t size) {
    const Buffer out(size);
    const Buffer in(size);
    const ibring::Counters before = counters();
    MPI_Barrier(MPI_COMM_WORLD);
    exchange(out.bytes(), in.bytes(), size, partner());
    return since(before);
}

} // namespace

SCENARIO(copy_then_read) {
    const ibring::Counters copied = cost_of_exchange(burst_limit);
    CHECK_THAT(copied.copied_chunks, ==, 2); // One at each end of each message.
    CHECK_THAT(copied.rail0_bytes + copied.pipeline_chunks, ==, 0);
    for (const std::size_t size : {burst_limit + 1, 4 * mib}) {
        const ibring::Counters cost = cost_of_exchange(size);
        CHECK_THAT(cost.rail0_bytes, ==, size);
        CHECK_THAT(cost.puts + cost.copied_chunks, ==, 0);
    }
}

SCENARIO(burst_then_write) {
    const ibring::Counters burst = cost_of_exchange(burst_limit);
    CHECK_THAT(burst.gets + burst.puts, ==, 0);
    CHECK_THAT(burst.ring_sends + burst.queue_sends, >, burst_limit / (4 * kib));
    const ibring::Counters cost = cost_of_exchange(burst_limit + 1);
    CHECK_THAT(cost.gets, ==, 0);
    CHECK_THAT(cost.puts, ==, 1);
}
