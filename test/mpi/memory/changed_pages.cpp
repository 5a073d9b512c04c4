// The pages under a cached buffer change. Two ranks: rank 0 owns the buffer, and rank 1 is its plain peer.
#include "deaf_watch.hpp"
#include "page_changes.hpp"
#include "support/counters.hpp"
#include "support/harness.hpp"
#include "support/pattern.hpp"

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <vector>

namespace mpitest {
namespace {

using page_changes::Island;
using page_changes::Kind;
using page_changes::Way;

/// Rank 0's part in a transfer.
enum class Side { sending, receiving };
constexpr std::array sides = {Side::sending, Side::receiving};

constexpr std::size_t one_chunk = 32 * kib;

/// Moves bytes that no earlier transfer had. Both ranks learn whether they arrived.
bool arrives(Side side, Bytes bytes) {
    static Seed seed = 0;
    const int count = static_cast<int>(bytes.size());
    int right = 1;
    fill(bytes, ++seed);
    if ((side == Side::sending) == leads()) {
        MPI_Send(bytes.data(), count, MPI_BYTE, partner(), 0, MPI_COMM_WORLD);
    } else {
        static std::vector<std::byte> expected;
        expected.resize(bytes.size());
        std::memcpy(expected.data(), bytes.data(), bytes.size());
        std::memset(bytes.data(), 0, bytes.size());
        MPI_Recv(bytes.data(), count, MPI_BYTE, partner(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        right = static_cast<int>(std::memcmp(expected.data(), bytes.data(), bytes.size()) == 0);
    }
    MPI_Allreduce(MPI_IN_PLACE, &right, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    return right != 0;
}

/// The first use is remembered, the second starts the watch, the third is registered, and the fourth is a
/// hit.
constexpr int uses_to_a_hit = 4;
/// An address at which watching has been in vain must come back more often.
constexpr int most_uses_to_a_hit = 70;

/// Uses a buffer until the cache serves rank 0, and says whether it came to that.
bool becomes_cached(Side side, Bytes bytes, int most_uses = most_uses_to_a_hit) {
    int served = 0;
    for (int use = 1; use <= most_uses && (served == 0 || use <= uses_to_a_hit); ++use) {
        const ibring::Counters before = counters();
        CHECK(arrives(side, bytes));
        const ibring::Counters cost = since(before);
        served = static_cast<int>(cost.cache_hits > 0 && cost.cache_misses == 0 && cost.pipeline_chunks == 0);
        MPI_Bcast(&served, 1, MPI_INT, 0, MPI_COMM_WORLD);
    }
    return served != 0;
}

struct Outcome {
    bool was_cached = false;
    bool arrived = false;
    bool same_address = false;
};

/// Only rank 0's outcome means anything.
Outcome try_way(const Way& way, Side side, Bytes plain) {
    Outcome outcome;
    const std::byte* first_address = nullptr;
    const auto before = [&](Bytes bytes) {
        outcome.was_cached =
            becomes_cached(side, bytes, way.kind == Kind::uncached ? uses_to_a_hit : most_uses_to_a_hit);
        first_address = bytes.data();
    };
    const auto after = [&](Bytes bytes) {
        outcome.arrived = arrives(side, bytes);
        outcome.same_address = bytes.data() == first_address;
    };
    if (leads()) {
        way.run({plain.size(), before, after});
    } else {
        before(plain);
        after(plain);
    }
    return outcome;
}

void require(bool holds, const Way& way, Side side, const Outcome& outcome) {
    if (leads() && !holds) {
        fail(fmt::format("{} on the {} side: cached before: {}; right bytes after: {}", way.name,
                         side == Side::sending ? "sending" : "receiving", outcome.was_cached,
                         outcome.arrived));
    }
}

void try_ways(std::size_t length, bool (*wanted)(const Way&)) {
    const Buffer plain(length);
    for (const Way& way : page_changes::ways()) {
        if (!wanted(way)) {
            continue;
        }
        for (const Side side : sides) {
            const Outcome outcome = try_way(way, side, plain.bytes());
            require(outcome.arrived && outcome.was_cached == (way.kind != Kind::uncached), way, side,
                    outcome);
        }
    }
}

/// Runs `body` in a child that exits with 0 if it returns.
template <typename Body>
pid_t in_child(Body body) {
    const pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        body();
        _exit(0);
    }
    return child;
}

int status_of(pid_t child, int options = 0) {
    int status = -1;
    CHECK(waitpid(child, &status, options) == child);
    return status;
}

} // namespace

SCENARIO(changed_pages) {
    try_ways(argument_or(one_chunk), [](const Way&) { return true; });
}

SCENARIO(hooked_pages) {
    try_ways(one_chunk, [](const Way& way) { return way.kind == Kind::hooked; });
}

// With a watch that hears nothing from the kernel, each way must corrupt a transfer, or its test above proves
// nothing. The cache holds one entry, so using `plain` clears out the last way's.
SCENARIO(stale_pages) {
    deafen_the_watch();
    const Buffer plain(one_chunk);
    for (const Way& way : page_changes::ways()) {
        for (const Side side : sides) {
            CHECK(becomes_cached(side, plain.bytes()));
            const Outcome outcome = try_way(way, side, plain.bytes());
            const bool harmless =
                way.kind == Kind::advisory || way.kind == Kind::wrapped || !outcome.same_address;
            require(way.kind == Kind::uncached || (outcome.was_cached && (harmless || !outcome.arrived)), way,
                    side, outcome);
        }
    }
}

// UCX patches munmap and its kin for a cache of its own.
SCENARIO(foreign_hooks) {
    using Handler = void (*)(int event, void* details, void* argument);
    using SetHandler = int (*)(int events, int priority, Handler handler, void* argument);
    constexpr int unmapped_event = 1 << 17;
    static int events = 0;

    CHECK(dlopen("libucs.so.0", RTLD_NOW | RTLD_GLOBAL) != nullptr);
    const auto set_handler = reinterpret_cast<SetHandler>(dlsym(RTLD_DEFAULT, "ucm_set_event_handler"));
    CHECK(set_handler != nullptr);
    CHECK(static_cast<std::int8_t>(
              set_handler(unmapped_event, 0, [](int, void*, void*) { ++events; }, nullptr)) == 0);
    // UCX 1.13's hook itself breaks mremap to a fixed address.
    try_ways(one_chunk, [](const Way& way) { return !way.name.starts_with("mremap"); });
    CHECK(events > 0);
}

// The second half of a cached buffer is unmapped while the first half is on its way.
SCENARIO(partial_release) {
    for (const Side side : sides) {
        const Island island(2 * mib);
        const Bytes half = island.bytes().first(mib);
        const int count = static_cast<int>(half.size());
        CHECK(becomes_cached(side, island.bytes()));
        const ibring::Counters before = counters();
        MPI_Request request = MPI_REQUEST_NULL;
        if (!leads()) {
            if (side == Side::sending) {
                MPI_Barrier(MPI_COMM_WORLD);
                receive(half, 1, partner());
            } else {
                send(half, 1, partner());
            }
            continue;
        }
        if (side == Side::sending) {
            fill(half, 1);
            MPI_Isend(half.data(), count, MPI_BYTE, partner(), 0, MPI_COMM_WORLD, &request);
        } else {
            MPI_Probe(partner(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            MPI_Irecv(half.data(), count, MPI_BYTE, partner(), 0, MPI_COMM_WORLD, &request);
        }
        CHECK_THAT(since(before).cache_hits, >, 0);
        CHECK(munmap(half.data() + half.size(), half.size()) == 0);
        page_changes::map_over(island.bytes().last(half.size()));
        // The cache drops the entry, though a send still uses it.
        while (since(before).cache_invalidations == 0) {
            progress_for_ms(1);
        }
        if (side == Side::sending) {
            MPI_Barrier(MPI_COMM_WORLD);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        verify(half, 1);
    }
}

SCENARIO(read_only) {
    for (const std::size_t length : {one_chunk, mib}) {
        // The rest of the mapping stays writable, and is received into.
        const Island island(2 * length);
        const Bytes out = island.bytes().first(length);
        const Bytes in = island.bytes().last(length);
        const int count = static_cast<int>(length);
        fill(out, seed_of(rank()));
        CHECK(mprotect(out.data(), length, PROT_READ) == 0);
        for (int use = 1; use <= uses_to_a_hit; ++use) {
            std::memset(in.data(), 0, length);
            const ibring::Counters before = counters();
            MPI_Sendrecv(out.data(), count, MPI_BYTE, partner(), 0, in.data(), count, MPI_BYTE, partner(), 0,
                         MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            verify(in, seed_of(partner()));
            CHECK_THAT(since(before).copied_chunks, ==, 0);
            CHECK(use < uses_to_a_hit || since(before).cache_hits >= 2);
        }
    }
}

SCENARIO(fork_in_flight) {
    const Buffer out(mib, 100);
    const Buffer in(mib, 100);
    for (Seed round = 0; round < 3; ++round) { // Pipelined twice, and then registered whole.
        std::array<MPI_Request, 2> requests{};
        fill(out.bytes(), seed_of(round, rank()));
        MPI_Isend(out.data(), out.count(), MPI_BYTE, partner(), 0, MPI_COMM_WORLD, requests.data());
        MPI_Probe(partner(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Irecv(in.data(), in.count(), MPI_BYTE, partner(), 0, MPI_COMM_WORLD, &requests[1]);

        const pid_t child = in_child([&] {
            raise(SIGSTOP);
            verify(out.bytes(), seed_of(round, rank()));
            fill(in.bytes(), 0);
            CHECK(munmap(out.data() - 100, one_chunk) == 0);
        });
        CHECK(WIFSTOPPED(status_of(child, WUNTRACED)));
        CHECK_THAT(WEXITSTATUS(std::system("exit 7")), ==, 7);
        MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
        verify(in.bytes(), seed_of(round, partner()));

        // While the child lives, our writes must reach the registered pages and not a copy of them.
        if (round == 2) {
            const ibring::Counters before = counters();
            exchange(out.bytes(), in.bytes(), 99, partner());
            CHECK_THAT(since(before).cache_hits, >=, 2);
        }
        kill(child, SIGCONT);
        CHECK_THAT(status_of(child), ==, 0);
    }
}

} // namespace mpitest
