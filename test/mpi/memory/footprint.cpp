// How much is pinned and resident, and where.
#include "process_status.hpp"
#include "support/counters.hpp"
#include "support/stream.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <functional>
#include <utility>

namespace mpitest {
namespace {

int raised = MPI_SUCCESS;

void note_code(MPI_Comm* /*comm*/, int* code, ...) {
    raised = *code;
}

int alloc_mem(std::size_t size, std::byte** base) {
    MPI_Info info = MPI_INFO_NULL;
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpool_hints", "ibring");
    const int result = MPI_Alloc_mem(static_cast<MPI_Aint>(size), info, base);
    MPI_Info_free(&info);
    return result;
}

/// MPI_T counts from the first reading, so this may be negative.
std::int64_t net_registrations(const ibring::Counters& counts) {
    return static_cast<std::int64_t>(counts.registrations - counts.deregistrations);
}

/// The pinned bytes, on which the kernel and the counter must agree. The progress thread may shrink a list at
/// any moment, so the kernel is asked between two equal readings.
std::size_t pinned_by_both_accounts() {
    for (;;) {
        const std::size_t counted = counters().pinned_bytes;
        const std::size_t pinned = status_bytes("VmPin");
        if (counters().pinned_bytes == counted) {
            CHECK_THAT(pinned, ==, counted);
            return pinned;
        }
    }
}

/// Runs `rounds` rounds in five stretches. After the first, nothing may grow. Times are only printed.
void check_levelling(std::size_t rounds, const std::function<void(std::size_t)>& round) {
    constexpr std::size_t stretches = 5;
    const std::size_t each = rounds / stretches;
    ibring::Counters first = counters();
    [[maybe_unused]] std::size_t first_resident = 0;
    for (std::size_t stretch = 0; stretch < stretches; ++stretch) {
        const double start = MPI_Wtime();
        for (std::size_t i = 0; i < each; ++i) {
            round(stretch * each + i);
        }
        const double microseconds = (MPI_Wtime() - start) * 1e6 / static_cast<double>(each);
        const ibring::Counters now = counters();
        const std::size_t resident = status_bytes("RssAnon");
        const std::int64_t live = net_registrations(now);
        if (rank() == 0) {
            fmt::print(
                "after {} rounds: {:+} registrations, {} KiB pinned, {} KiB resident, {:.1f} us a round\n",
                (stretch + 1) * each, live, now.pinned_bytes / kib, resident / kib, microseconds);
            std::fflush(stdout);
        }
        if (stretch == 0) {
            first = now;
            first_resident = resident;
        }
        // A free list may still grow to its maximum, and a peer earn a ring. The last round's two buffers
        // may not have left the cache yet.
        const std::uint64_t grown =
            now.list_chunks_granted + now.rings_granted - first.list_chunks_granted - first.rings_granted;
        CHECK_THAT(live, <=, net_registrations(first) + 2 * static_cast<std::int64_t>(grown) + 2);
#ifndef __SANITIZE_ADDRESS__ // Its quarantine keeps what is freed.
        CHECK_THAT(resident + first.pinned_bytes, <=, first_resident + now.pinned_bytes + mib);
#endif
    }
}

/// Bytes on each of two nodes, in the mappings that have a policy of their own.
std::array<std::size_t, 2> bound_bytes() {
    std::array<std::size_t, 2> bytes{};
    std::ifstream maps("/proc/self/numa_maps");
    for (std::string line; std::getline(maps, line);) {
        for (std::size_t node = 0; node < bytes.size(); ++node) {
            const std::size_t count = line.find(fmt::format(" N{}=", node));
            if (count != std::string::npos && line.find(" prefer") != std::string::npos) {
                bytes[node] += std::stoull(line.substr(count + 4)) * static_cast<std::size_t>(getpagesize());
            }
        }
    }
    return bytes;
}

} // namespace

// The argument is the most KiB that a rank may pin.
SCENARIO(pinned_after_small_messages) {
    const ibring::Counters before = counters();
    earn_rings();
    for (Seed round = 0; round < 40; ++round) {
        all_to_all(round % 2 == 0 ? 8 : kib, round);
    }
    const std::size_t pinned = pinned_by_both_accounts();
    const ibring::Counters now = since(before);
    fmt::print("rank {}: VmPin {} KiB, pinned_peak {} KiB\n", rank(), pinned / kib, now.pinned_peak / kib);
    CHECK_THAT(now.rings_granted, >=, ranks() - 1);
    CHECK_THAT(now.pinned_peak, <=, argument_or(0) * kib);
}

// The budget must be between 8 and 64 MiB.
SCENARIO(alloc_mem) {
    constexpr std::size_t size = 4 * mib;
    all_to_all(8, 0);
    const ibring::Counters start = counters();
    CHECK_THAT(pinned_by_both_accounts() / size, ==, 0); // The rest is free lists, which come and go.
    std::byte* block = nullptr;
    alloc_mem(size, &block);
    CHECK_THAT(pinned_by_both_accounts() / size, ==, 1);

    exchange({block + 1, mib}, {block + 2 * mib, mib}, 1, partner());
    CHECK_THAT(since(start).cache_hits, >=, 2);
    CHECK_THAT(since(start).cache_misses + since(start).pipeline_chunks, ==, 0);

    // Open MPI 4.1 goes on to use malloc if the handler returns, so only the handler tells on both series.
    MPI_Errhandler note_error = MPI_ERRHANDLER_NULL;
    MPI_Comm_create_errhandler(note_code, &note_error);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, note_error);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, note_error);
    MPI_Errhandler_free(&note_error);
    if (std::byte* unpinned = nullptr; alloc_mem(64 * mib, &unpinned) == MPI_SUCCESS) {
        MPI_Free_mem(unpinned);
    }
    CHECK_THAT(std::exchange(raised, MPI_SUCCESS), ==, MPI_ERR_NO_MEM);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_ARE_FATAL);

    MPI_Free_mem(block);
    CHECK_THAT(pinned_by_both_accounts() / size, ==, 0);
    alloc_mem(mib, &block); // Left for MPI_Finalize to unpin.
}

// Each buffer is a mapping at an address never used before, and outlives its place in a small cache.
SCENARIO(distinct_buffers) {
    constexpr std::size_t length = 32 * kib;
    constexpr std::size_t stride = 4 * length;
    constexpr std::size_t lifetime = 100;
    constexpr std::size_t batch = 10;
    constexpr int uses_to_be_cached = 3;
    const std::size_t count = argument_or(100'000);
    const auto map = [](std::byte* at, std::size_t size, int protection) {
        void* const mapped =
            mmap(at, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | (at != nullptr ? MAP_FIXED : 0), -1, 0);
        CHECK(mapped != MAP_FAILED);
        return static_cast<std::byte*>(mapped);
    };
    std::byte* const area = map(nullptr, count * stride, PROT_NONE);
    const ibring::Counters before = counters();
    const auto slot = [&](std::size_t i) { return Bytes(area + i * stride, length); };
    check_levelling(count / batch, [&](std::size_t round) {
        std::array<MPI_Request, batch> requests{};
        const std::size_t first = round * batch;
        for (std::size_t i = first; i < first + batch; ++i) {
            map(slot(i).data(), length, PROT_READ | PROT_WRITE);
            if (leads()) {
                fill(slot(i), i);
            }
        }
        for (int use = 0; use < uses_to_be_cached; ++use) {
            for (std::size_t i = first; i < first + batch; ++i) {
                MPI_Request* const request = &requests[i - first];
                leads() ? MPI_Isend(slot(i).data(), length, MPI_BYTE, partner(), 0, MPI_COMM_WORLD, request)
                        : MPI_Irecv(slot(i).data(), length, MPI_BYTE, partner(), 0, MPI_COMM_WORLD, request);
            }
            MPI_Waitall(batch, requests.data(), MPI_STATUSES_IGNORE);
        }
        for (std::size_t i = first; i < first + batch; ++i) {
            verify(slot(i), i);
        }
        if (first >= lifetime) {
            map(slot(first - lifetime).data(), batch * stride, PROT_NONE);
        }
    });
    // Before Linux 6.11, so many new mappings are more than the watch will look up.
    CHECK_THAT(since(before).cache_evictions, >=, lifetime);
    munmap(area, count * stride);
}

SCENARIO(all_to_all_rounds) {
    check_levelling(argument_or(10'000),
                    [](std::size_t i) { all_to_all(i % 16 == 0 ? 40 * kib : i % 300, i); });
}

// The process runs on node 1. The argument is its device's node.
SCENARIO(numa_placement) {
    const std::size_t device_node = argument_or(0);
    earn_rings();
    const auto own = bound_bytes();
    CHECK_THAT(own.at(1 - device_node), ==, 0);
    CHECK_THAT(own.at(device_node) + 16 * kib, >=, counters().pinned_bytes); // Less the handshake's pages.

    std::byte* block = nullptr;
    alloc_mem(mib, &block);
    CHECK_THAT(bound_bytes()[1], ==, own[1] + mib);
    MPI_Free_mem(block);
}

} // namespace mpitest
