// Which of ob1's protocols the module's limits and registrations lead to. Needs eager_limit=4k and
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

void expect_burst() {
    const ibring::Counters cost = cost_of_exchange(burst_limit);
    CHECK_THAT(cost.gets + cost.puts, ==, 0);
    CHECK_THAT(cost.ring_sends + cost.queue_sends, >, burst_limit / (4 * kib));
}

} // namespace

SCENARIO(burst_then_read) {
    expect_burst();
    for (const std::size_t size : {burst_limit + 1, 4 * mib}) {
        const ibring::Counters cost = cost_of_exchange(size);
        CHECK_THAT(cost.gets, ==, 1);
        CHECK_THAT(cost.puts, ==, 0);
    }
}

SCENARIO(burst_then_write) {
    expect_burst();
    const ibring::Counters cost = cost_of_exchange(burst_limit + 1);
    CHECK_THAT(cost.gets, ==, 0);
    CHECK_THAT(cost.puts, ==, 1);
}
