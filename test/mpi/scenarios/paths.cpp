// Which way the bytes went, and at what cost, as MPI_T tells it.
#include "support/counters.hpp"
#include "support/harness.hpp"
#include "support/stream.hpp"

using namespace mpitest;

namespace {

/// What one message from the leader costs this rank.
ibring::Counters cost_of(const Buffer& buffer, Seed seed) {
    const auto before = counters();
    if (leads()) {
        send(buffer.bytes(), seed, partner());
    } else {
        receive(buffer.bytes(), seed, partner());
    }
    return since(before);
}

/// Opens MPI_T, and lets rings and free lists make their own registrations before anything is counted.
void warm_up() {
    earn_rings();
    cost_of(Buffer(8 * mib), 0);
    ping_pong(20, partner());
}

} // namespace

SCENARIO(rings_are_used) {
    earn_rings();
}

// Must come first, and needs the low-latency profile. With the defaults, so few messages earn nothing.
SCENARIO(first_messages_earn_rings) {
    const auto before = counters();
    ping_pong(1, partner());
    while (counters().links == 0) {
        progress_for_ms(1);
    }
    CHECK_THAT(counters().pinned_bytes, >, mib);
    ping_pong(6, partner());
    CHECK_THAT(since(before).ring_sends, >, 0);
}

SCENARIO(ring_ping_pong) {
    constexpr int messages = 1024;
    warm_up();
    const auto before = counters();
    ping_pong(messages, partner());
    const auto cost = since(before);
    CHECK_THAT(cost.ring_sends, ==, messages);
    CHECK_THAT(cost.queue_sends, ==, 0);
    CHECK_THAT(cost.credit_updates, <, messages / 16);                  // Only a timer sends any.
    CHECK_THAT(cost.work_requests, <=, messages + cost.credit_updates); // A ring in shared memory needs none.
    CHECK_THAT(cost.completions, <=, messages / 16);
    CHECK_THAT(cost.registrations, ==, 0);
}

SCENARIO(fresh_buffer) {
    warm_up();
    const Buffer buffer(8 * mib, 1);
    const auto cost = cost_of(buffer, 1);
    CHECK_THAT(cost.pipeline_chunks, >=, buffer.size() / mib);
    CHECK_THAT(cost.registrations, >=, cost.pipeline_chunks);
    CHECK_THAT(cost.copied_chunks, ==, 0);
    CHECK_THAT(cost.gets, ==, leads() ? 0 : 1);
    CHECK_THAT(cost.pinned_peak, <, buffer.size());
}

SCENARIO(reused_buffer) {
    warm_up();
    const Buffer buffer(4 * mib, 1);
    CHECK_THAT(cost_of(buffer, 0).pipeline_chunks, >, 1);
    CHECK_THAT(cost_of(buffer, 1).pipeline_chunks, >, 1);

    const auto third = cost_of(buffer, 2);
    CHECK_THAT(third.pipeline_chunks, ==, 0);
    CHECK_THAT(third.registrations, ==, 1);
    CHECK_THAT(third.pinned_bytes, >, buffer.size());

    for (Seed use = 3; use < 6; ++use) {
        const auto later = cost_of(buffer, use);
        CHECK_THAT(later.registrations, ==, 0);
        CHECK_THAT(later.pipeline_chunks + later.copied_chunks, ==, 0);
        CHECK_THAT(later.cache_hits, >=, 1);
    }
}

// Equal rails take about half each, whether the buffer is fresh or cached.
SCENARIO(striped) {
    warm_up();
    const Buffer buffer(64 * mib, 1);
    for (Seed use = 0; use < 2; ++use) {
        const auto cost = cost_of(buffer, use);
        if (!leads()) {
            CHECK_THAT(cost.rail0_bytes + cost.rail1_bytes, ==, buffer.size());
            CHECK_THAT(cost.rail0_bytes, >, buffer.size() / 3);
            CHECK_THAT(cost.rail1_bytes, >, buffer.size() / 3);
        }
    }
}
