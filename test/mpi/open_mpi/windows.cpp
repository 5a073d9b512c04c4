// Windows in the cases that some release of osc/rdma gets wrong.
#include "support/counters.hpp"
#include "support/harness.hpp"
#include "support/pattern.hpp"
#include "support/window.hpp"

#include <malloc.h>

#include <algorithm>
#include <complex>
#include <limits>
#include <numeric>
#include <thread>
#include <vector>

using namespace mpitest;

namespace {

int rank_in(MPI_Comm comm) {
    int own = 0;
    MPI_Comm_rank(comm, &own);
    return own;
}

int size_of(MPI_Comm comm) {
    int size = 0;
    MPI_Comm_size(comm, &size);
    return size;
}

/// Every rank writes its own slot of every window, under that target's lock, and reads it back.
void visit_every_rank(Kind kind, MPI_Comm comm) {
    constexpr int slot = 24;
    const int own = rank_in(comm);
    const Window window(kind, size_of(comm) * slot, comm);
    const Buffer local(slot);
    for (int target = 0; target < size_of(comm); ++target) {
        const MPI_Aint there = window.at(target, own * slot);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, window);
        fill(local.bytes(), seed_of(own, target));
        MPI_Put(local.data(), slot, MPI_BYTE, target, there, slot, MPI_BYTE, window);
        MPI_Win_flush(target, window);
        fill(local.bytes(), 0);
        MPI_Get(local.data(), slot, MPI_BYTE, target, there, slot, MPI_BYTE, window);
        MPI_Win_unlock(target, window);
        verify(local.bytes(), seed_of(own, target));
    }
    MPI_Barrier(comm);
    for (int origin = 0; origin < size_of(comm); ++origin) {
        verify(window.bytes().subspan(origin * slot, slot), seed_of(origin, own));
    }
}

/// Adds 1000 to the partner's first `count` words, and fetches them to every `stride`th word here.
void fetch_and_add_words(const Window& window, int count, int stride) {
    constexpr std::int64_t untouched = -1;
    std::iota(window.words(), window.words() + count, rank());
    const std::vector<std::int64_t> terms(count, 1000);
    std::vector<std::int64_t> results(count * stride + 64, untouched);
    MPI_Datatype spread = MPI_DATATYPE_NULL;
    MPI_Type_vector(count, 1, stride, MPI_INT64_T, &spread);
    MPI_Type_commit(&spread);
    window.epoch(Sync::shared_lock, [&] {
        MPI_Get_accumulate(terms.data(), count, MPI_INT64_T, results.data(), stride == 1 ? count : 1,
                           stride == 1 ? MPI_INT64_T : spread, partner(), window.at(partner()), count,
                           MPI_INT64_T, MPI_SUM, window);
    });
    MPI_Type_free(&spread);
    for (int index = 0; index < std::ssize(results); ++index) {
        const bool fetched = index % stride == 0 && index / stride < count;
        CHECK_THAT(results[index], ==, fetched ? partner() + index / stride : untouched);
    }
    for (int index = 0; index < count; ++index) {
        CHECK_THAT(window.words()[index], ==, rank() + index + 1000);
    }
}

} // namespace

// Each count of up to 12 ranks, on three of the job's hosts and on four. Needs four hosts of four ranks.
SCENARIO(every_layout) {
    MPI_Comm host = MPI_COMM_NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    CHECK_THAT(ranks(), ==, 16);
    CHECK_THAT(size_of(host), ==, 4);
    CHECK_THAT(rank_in(host), ==, rank() % 4);
    MPI_Comm_free(&host);
    for (const int hosts : {3, 4}) {
        for (int count = hosts; count <= 12; ++count) {
            // The members are dealt out to the hosts in turn, and ranked in that order or host by host.
            const int dealt = rank() % 4 * hosts + rank() / 4;
            const bool member = rank() / 4 < hosts && dealt < count;
            for (const bool as_dealt : {true, false}) {
                MPI_Comm comm = MPI_COMM_NULL;
                MPI_Comm_split(MPI_COMM_WORLD, member ? 0 : MPI_UNDEFINED, as_dealt ? dealt : rank(), &comm);
                if (member) {
                    CHECK_THAT(size_of(comm), ==, count);
                    visit_every_rank(Kind::allocated, comm);
                    visit_every_rank(as_dealt && count % 2 == 0 ? Kind::dynamic : Kind::created, comm);
                    MPI_Comm_free(&comm);
                }
            }
        }
    }
}

SCENARIO(every_rank) {
    for (const Kind kind : {Kind::allocated, Kind::created, Kind::dynamic}) {
        visit_every_rank(kind, MPI_COMM_WORLD);
    }
}

// Each round attaches new memory, so its first access must fetch the target's list. As many threads as the
// argument says race to be that one.
SCENARIO(attach_anew) {
    constexpr std::size_t part = 5000;
    const std::size_t threads = argument_or(1);
    const Window window(Kind::dynamic, 8);
    for (int round = 0; round < 10; ++round) {
        const Buffer target(threads * part);
        const Buffer local(target.size());
        MPI_Aint address = 0;
        MPI_Win_attach(window, target.data(), target.count());
        MPI_Get_address(target.data(), &address);
        MPI_Sendrecv_replace(&address, 1, MPI_AINT, partner(), 0, partner(), 0, MPI_COMM_WORLD,
                             MPI_STATUS_IGNORE);
        fill(local.bytes(), seed_of(round, rank()));
        const auto put = [&](std::size_t offset) {
            MPI_Put(local.data() + offset, part, MPI_BYTE, partner(), address + static_cast<MPI_Aint>(offset),
                    part, MPI_BYTE, window);
        };
        window.epoch(Sync::lock_all, [&] {
            std::vector<std::jthread> others;
            others.reserve(threads - 1);
            for (std::size_t thread = 1; thread < threads; ++thread) {
                others.emplace_back(put, thread * part);
            }
            put(0);
        });
        verify(target.bytes(), seed_of(round, partner()));
        MPI_Win_detach(window, target.data());
    }
}

// The program's data must be left alone by the repair of osc/rdma's own lock, even when it is used alike.
SCENARIO(data_like_a_lock) {
    constexpr std::int64_t top_bit = std::numeric_limits<std::int64_t>::min();
    const Window window(Kind::dynamic, 8);
    const std::int64_t zero = 0;
    const std::int64_t one = 1;
    std::int64_t swapped = -1;
    std::int64_t fetched = -1;
    window.epoch(Sync::lock_all, [&] {
        MPI_Compare_and_swap(&top_bit, &zero, &swapped, MPI_INT64_T, partner(), window.at(partner()), window);
        MPI_Win_flush(partner(), window);
        MPI_Fetch_and_op(&one, &fetched, MPI_INT64_T, partner(), window.at(partner()), MPI_SUM, window);
    });
    CHECK_THAT(swapped, ==, 0);
    CHECK_THAT(fetched, ==, top_bit);
    CHECK_THAT(window.words()[0], ==, top_bit + 1);
}

// osc/rdma cuts a call into runs of 512 words, so 520 end in a short run.
SCENARIO(get_accumulate_results) {
    const Window window(Kind::created, 8 * kib);
    for (const int count : {1, 5, 32, 33, 520}) {
        fetch_and_add_words(window, count, 1);
        fetch_and_add_words(window, count, 3);
    }
}

SCENARIO(accumulate_leaks_nothing) {
    constexpr int rounds = 500;
    const Window window(Kind::created, sizeof(double));
    const double half = 0.5;
    const auto add = [&] {
        window.epoch(Sync::lock_all, [&] {
            for (int round = 0; round < rounds; ++round) {
                MPI_Accumulate(&half, 1, MPI_DOUBLE, partner(), 0, 1, MPI_DOUBLE, MPI_SUM, window);
            }
        });
        return mallinfo2().uordblks;
    };
    const std::size_t warm = add();
    CHECK_THAT(add(), <, warm + 64 * rounds); // The defect loses 256 bytes a call.
    CHECK_THAT(*reinterpret_cast<const double*>(window.words()), ==, rounds);
}

// A rank that is alone on its host swaps in its own window with the CPU, and another with the adapter. Only
// the target's lock orders the two. Needs one rank on each host.
SCENARIO(swaps_take_the_lock) {
    constexpr std::int64_t swaps = 20;
    const Window window(Kind::created, 8);
    window.epoch(Sync::lock_all, [&] {
        const ibring::Counters before = counters();
        for (std::int64_t expected = 0; expected < swaps; ++expected) {
            const std::int64_t next = expected + 1;
            std::int64_t found = -1;
            MPI_Compare_and_swap(&next, &expected, &found, MPI_INT64_T, partner(), 0, window);
            MPI_Win_flush(partner(), window);
            CHECK_THAT(found, ==, expected);
        }
        CHECK_THAT(since(before).atomics, >=, 3 * swaps); // Lock, swap, unlock.
    });
}

// The adapter adds 64-bit integers. Other types, and the calls that follow, must come out right as well.
SCENARIO(fetch_and_add_is_one_atomic) {
    const Window window(Kind::created, 8 * kib);
    const auto add = [&]<typename Number>(Number term, MPI_Datatype type, MPI_Aint offset) {
        for (int round = 0; round < 20; ++round) {
            Number found = -1;
            MPI_Fetch_and_op(&term, &found, type, partner(), offset, MPI_SUM, window);
            MPI_Win_flush(partner(), window);
            CHECK_THAT(found, ==, term * static_cast<Number>(round));
        }
    };
    window.epoch(Sync::lock_all, [&] {
        add(0.5, MPI_DOUBLE, 0);
        add(std::int32_t{-3}, MPI_INT32_T, 8);
        add(std::int64_t{7}, MPI_INT64_T, 12);
        const ibring::Counters before = counters();
        add(std::int64_t{1} << 40U, MPI_INT64_T, 24);
        CHECK_THAT(since(before).gets + since(before).puts, ==, 0);
    });
    fetch_and_add_words(window, 1, 3);
}

// Open MPI's shared memory would add these as one integer. Needs two ranks on each host.
SCENARIO(fetch_and_add_complex) {
    MPI_Comm host = MPI_COMM_NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    for (MPI_Comm comm : {host, MPI_COMM_WORLD}) {
        const Window window(Kind::created, 8, comm);
        const int target = comm == host ? 1 - rank() % 2 : partner();
        const std::complex<float> term(1, 2);
        window.epoch(Sync::lock_all, [&] {
            for (int round = 0; round < 3; ++round) {
                std::complex<float> found;
                MPI_Fetch_and_op(&term, &found, MPI_C_FLOAT_COMPLEX, target, 0, MPI_SUM, window);
                MPI_Win_flush(target, window);
                CHECK(found == term * static_cast<float>(round));
            }
        });
    }
    MPI_Comm_free(&host);
}

// With osc_rdma_acc_use_amo=0, osc/rdma reads and swaps the 8 bytes around the integer.
SCENARIO(last_integer) {
    const Window window(Kind::created, 3 * sizeof(std::int32_t));
    const std::int32_t term = rank() + 7;
    window.epoch(Sync::lock_all, [&] {
        MPI_Accumulate(&term, 1, MPI_INT32_T, partner(), 8, 1, MPI_INT32_T, MPI_SUM, window);
    });
    CHECK_THAT(reinterpret_cast<const std::int32_t*>(window.words())[2], ==, partner() + 7);
}

// Short puts leave straight from the program's buffer, and longer ones from osc/rdma's. Neither pins
// anything.
SCENARIO(short_puts) {
    constexpr std::size_t longest = 600;
    const Window window(Kind::created, longest);
    const Buffer local(longest, 3);
    const auto put = [&](std::size_t size) {
        fill(local.bytes().first(size), seed_of(size, rank()));
        window.epoch(Sync::fence, [&] { window.put(local.bytes().first(size), 0); });
        verify(window.bytes().first(size), seed_of(size, partner()));
    };
    put(longest);
    const ibring::Counters before = counters();
    for (std::size_t size = 1; size < longest; size += 7) {
        put(size);
    }
    const ibring::Counters cost = since(before);
    CHECK_THAT(cost.cache_misses + cost.cache_hits + cost.pipeline_chunks + cost.copied_chunks, ==, 0);
}
