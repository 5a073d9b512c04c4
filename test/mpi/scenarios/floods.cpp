// Many messages at once: order, flow control, first contact and the way out.
#include "support/harness.hpp"
#include "support/stream.hpp"

#include <optional>
#include <random>
#include <vector>

using namespace mpitest;

namespace {

/// Open MPI sorts messages by their sequence numbers, which would hide a transport that reorders them. On
/// this communicator it matches them as they arrive.
MPI_Comm unsorted_communicator() {
    MPI_Info info = MPI_INFO_NULL;
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_assert_allow_overtaking", "true");
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Comm_dup_with_info(MPI_COMM_WORLD, info, &comm);
    MPI_Comm_set_info(comm, info);
    MPI_Info_free(&info);
    return comm;
}

/// Rank 0 takes every other rank's stream from MPI_ANY_SOURCE; `streams` is indexed by sender.
void drain_from_anyone(const std::vector<Stream>& streams) {
    const Buffer buffer(streams.back().largest, 1);
    std::vector<int> taken(ranks());
    int remaining = 0;
    for (int sender = 1; sender < ranks(); ++sender) {
        remaining += streams[sender].messages;
    }
    for (; remaining > 0; --remaining) {
        MPI_Status status;
        MPI_Recv(buffer.data(), buffer.count(), MPI_BYTE, MPI_ANY_SOURCE, 0, streams.back().comm, &status);
        const int sender = status.MPI_SOURCE;
        const int index = taken[sender]++;
        int size = 0;
        MPI_Get_count(&status, MPI_BYTE, &size);
        CHECK_THAT(size, ==, streams[sender].size_at(sender, index));
        verify(buffer.bytes().first(size), streams[sender].seed_at(sender, index));
    }
}

} // namespace

// The senders take turns at being busy, so that with max_rings=1 rank 0's ring moves among them.
SCENARIO(any_source) {
    MPI_Comm unsorted = unsorted_communicator();
    for (int turn = 0; turn < 2 * (ranks() - 1); ++turn) {
        const Stream quiet{seed_of(turn), 3, 40 * kib, 0, turn % 2 == 0 ? unsorted : MPI_COMM_WORLD};
        std::vector<Stream> streams(ranks(), quiet);
        streams[1 + turn % (ranks() - 1)].messages = static_cast<int>(argument_or(600));
        if (rank() == 0) {
            drain_from_anyone(streams);
        } else {
            const Flood flood(streams[rank()], 0);
        }
        if (rank() == 0) {
            progress_for_ms(200); // The ring's holder is now seen to be quiet.
        }
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Comm_free(&unsorted);
}

SCENARIO(sleeping_receiver) {
    const Stream stream{1, static_cast<int>(argument_or(500)), 40 * kib};
    if (rank() == 0) {
        sleep_ms(400);
        drain_from_anyone(std::vector<Stream>(ranks(), stream));
    } else {
        const Flood flood(stream, 0);
    }
}

// Both ends start all their sends before either receives.
SCENARIO(two_way_flood) {
    MPI_Comm unsorted = unsorted_communicator();
    for (const std::size_t largest : {std::size_t{64}, 2 * kib, 100 * kib}) {
        const Stream stream{largest, static_cast<int>(argument_or(500)), largest, 0, unsorted};
        const Flood flood(stream, partner());
        stream.drain(partner());
    }
    MPI_Comm_free(&unsorted);
}

// Small messages leave behind a read that is under way. siw completes them first, which says nothing of
// the read.
SCENARIO(passing_a_read) {
    const Buffer buffer(4 * mib, 1);
    const Stream stream{5, 100, 64};
    for (Seed use = 0; use < 3; ++use) {
        if (leads()) {
            send(buffer.bytes(), use, partner());
            stream.drain(partner());
            continue;
        }
        MPI_Request request = MPI_REQUEST_NULL;
        MPI_Probe(partner(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Irecv(buffer.data(), buffer.count(), MPI_BYTE, partner(), 0, MPI_COMM_WORLD, &request);
        const Flood flood(stream, partner());
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        verify(buffer.bytes(), use);
    }
}

// No reply ever carries the credits back.
SCENARIO(one_way_stream) {
    const Stream stream{2, 3000, 300};
    if (leads()) {
        const Flood flood(stream, partner());
    } else {
        stream.drain(partner());
    }
}

// As a job's first scenario, every pair connects from both ends at once.
SCENARIO(all_to_all) {
    for (const std::size_t size : {std::size_t{8}, 3 * kib, 12 * kib, 100 * kib}) {
        all_to_all(size, size);
    }
}

// The sender is inside MPI_Finalize before the receiver has taken anything.
SCENARIO(burst_then_finalize) {
    static std::optional<Flood> flood;
    const Stream stream{3, 400, 4 * kib};
    if (leads()) {
        flood.emplace(stream, partner()).let_go();
    } else {
        sleep_ms(300);
        stream.drain(partner());
    }
}

SCENARIO(bsend_then_finalize) {
    const Stream stream{4, 40, 100 * kib};
    if (!leads()) {
        sleep_ms(300);
        stream.drain(partner());
        return;
    }
    static const Buffer attached(stream.messages * (stream.largest + MPI_BSEND_OVERHEAD));
    MPI_Buffer_attach(attached.data(), attached.count());
    const Buffer buffer(stream.largest);
    for (int index = 0; index < stream.messages; ++index) {
        const Bytes message = buffer.bytes().first(stream.size_at(rank(), index));
        fill(message, stream.seed_at(rank(), index));
        MPI_Bsend(message.data(), static_cast<int>(message.size()), MPI_BYTE, partner(), 0, MPI_COMM_WORLD);
    }
}

// Ranks reach MPI_Finalize at different times, some with rings in use or on offer and some without.
SCENARIO(exit_delays) {
    Seed seed = std::random_device()();
    sleep_ms(seed % 20);
    MPI_Bcast(&seed, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
    for (Seed round = 0; round <= seed % 24; ++round) {
        all_to_all(mixed_size(seed_of(seed, round), 64 * kib), round);
    }
    const Seed own = seed_of(seed, rank());
    (own % 2 == 0 ? sleep_ms : progress_for_ms)(own % 3 == 0 ? 0 : own % 101);
}
