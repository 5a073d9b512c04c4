// Which way the bytes went, and at what cost, as MPI_T tells it.
#include "support/counters.hpp"
#include "support/harness.hpp"
#include "support/stream.hpp"

#include <array>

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
    counters();
    ping_pong(200, partner());
    cost_of(Buffer(8 * mib), 0);
    ping_pong(20, partner());
}

} // namespace

SCENARIO(ring_ping_pong) {
    constexpr int messages = 1024;
    warm_up();
    const auto before = counters();
    ping_pong(messages, partner());
    const auto cost = since(before);
    CHECK_THAT(cost.ring_sends, ==, messages);
    CHECK_THAT(cost.queue_sends, ==, 0);
    CHECK_THAT(cost.credit_updates, ==, 0);
    CHECK_THAT(cost.work_requests, <=, messages); // A ring in shared memory needs none.
    CHECK_THAT(cost.completions, <=, messages / 16);
    CHECK_THAT(cost.registrations, ==, 0);
}

// The next three need coalesce_after=4. Reading counters makes no progress.
SCENARIO(coalesced_stream) {
    const Stream stream{6, 40, 200};
    warm_up();
    if (!leads()) {
        stream.drain(partner());
        return;
    }
    const auto before = counters();
    {
        const Flood flood(stream, partner());
    }
    const auto cost = since(before);
    CHECK_THAT(cost.held_sends, >=, stream.messages / 2);
    CHECK_THAT(cost.work_requests, <=, stream.messages / 2);
}

// A sender may leave MPI for good once its sends are complete.
SCENARIO(complete_sends_have_left) {
    constexpr int in_a_row = 10;
    const Stream stream{7, in_a_row, 200};
    const Buffer buffer(100);
    warm_up();
    if (!leads()) {
        stream.drain(partner());
        for (Seed seed = 0; seed < 2 * in_a_row; ++seed) {
            receive(buffer.bytes(), seed, partner());
        }
        return;
    }
    const Buffer attached(in_a_row * (buffer.size() + MPI_BSEND_OVERHEAD));
    MPI_Buffer_attach(attached.data(), attached.count());
    const auto before = counters();
    const Flood flood(stream, partner());
    for (Seed seed = 0; seed < 2 * in_a_row; ++seed) {
        fill(buffer.bytes(), seed);
        (seed < in_a_row ? MPI_Bsend : MPI_Send)(buffer.data(), buffer.count(), MPI_BYTE, partner(), 0,
                                                 MPI_COMM_WORLD);
        CHECK_THAT(since(before).ring_sends, ==, in_a_row + seed + 1);
    }
    void* detached = nullptr;
    int size = 0;
    MPI_Buffer_detach(static_cast<void*>(&detached), &size);
}

// So may a receiver, while synchronous senders wait to hear that it has matched them.
SCENARIO(acknowledgements_are_not_held) {
    constexpr std::size_t messages = 10;
    const Stream held{9, 10, 200};
    const Buffer buffer(64);
    warm_up();
    if (leads()) {
        std::array<MPI_Request, messages> requests{};
        fill(buffer.bytes(), 8);
        for (MPI_Request& request : requests) {
            MPI_Issend(buffer.data(), buffer.count(), MPI_BYTE, partner(), 0, MPI_COMM_WORLD, &request);
        }
        MPI_Send(nullptr, 0, MPI_BYTE, partner(), 1, MPI_COMM_WORLD);
        MPI_Waitall(messages, requests.data(), MPI_STATUSES_IGNORE);
        held.drain(partner());
        return;
    }
    MPI_Recv(nullptr, 0, MPI_BYTE, partner(), 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    const auto before = counters();
    const Flood flood(held, partner());
    for (std::size_t taken = 0; taken < messages; ++taken) {
        receive(buffer.bytes(), 8, partner());
    }
    CHECK_THAT(since(before).ring_sends, ==, held.messages + messages);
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
    CHECK_THAT(cost_of(buffer, 1).pipeline_chunks, >, 1);

    const auto second = cost_of(buffer, 2);
    CHECK_THAT(second.pipeline_chunks, ==, 0);
    CHECK_THAT(second.registrations, ==, 1);
    CHECK_THAT(second.pinned_bytes, >, buffer.size());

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
