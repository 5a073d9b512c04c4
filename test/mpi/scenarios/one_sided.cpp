// Windows of each kind, under each kind of synchronisation.
#include "support/harness.hpp"
#include "support/pattern.hpp"
#include "support/window.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <vector>

using namespace mpitest;

namespace {

constexpr std::array kinds{Kind::created, Kind::allocated, Kind::dynamic};

/// Cuts `bytes` into adjacent pieces from one byte upwards, and calls `move` with each and its offset.
void in_pieces(Bytes bytes, const std::function<void(Bytes, MPI_Aint)>& move) {
    std::size_t offset = 0;
    for (std::size_t size = 1; offset < bytes.size(); size = 5 * size + 2) {
        const Bytes piece = bytes.subspan(offset, std::min(size, bytes.size() - offset));
        move(piece, static_cast<MPI_Aint>(offset));
        offset += piece.size();
    }
}

/// Every rank draws tickets from a counter on the first rank and from one on the last, so that each
/// counter serves both hosts. Every ticket must be drawn exactly once.
void draw_tickets(const std::function<std::int64_t(const Window&, int owner)>& draw) {
    const int each = static_cast<int>(argument_or(50));
    const Window window(Kind::created, 8);
    for (const int owner : {0, ranks() - 1}) {
        std::vector<std::int64_t> tickets(each * ranks());
        MPI_Win_lock_all(0, window);
        for (int index = 0; index < each; ++index) {
            tickets[rank() * each + index] = draw(window, owner);
        }
        MPI_Win_unlock_all(window);
        MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, tickets.data(), each, MPI_INT64_T, MPI_COMM_WORLD);
        std::ranges::sort(tickets);
        for (std::size_t index = 0; index < tickets.size(); ++index) {
            CHECK_THAT(tickets[index], ==, index);
        }
        CHECK_THAT(window.words()[0], ==, rank() == 0 || rank() == owner ? tickets.size() : 0);
        MPI_Barrier(MPI_COMM_WORLD);
    }
}

} // namespace

SCENARIO(put_and_get) {
    for (const Kind kind : kinds) {
        const Window window(kind, 900 * kib + 3);
        for (const Sync sync :
             {Sync::fence, Sync::start_and_post, Sync::exclusive_lock, Sync::shared_lock, Sync::lock_all}) {
            const Buffer local(window.bytes().size(), 1);
            fill(local.bytes(), seed_of(kind, sync, rank()));
            window.epoch(sync, [&] { in_pieces(local.bytes(), std::bind_front(&Window::put, &window)); });
            verify(window.bytes(), seed_of(kind, sync, partner()));

            fill(window.bytes(), seed_of(sync, rank()));
            window.epoch(sync, [&] { in_pieces(local.bytes(), std::bind_front(&Window::get, &window)); });
            verify(local.bytes(), seed_of(sync, partner()));
        }
    }
}

// A request that has ended frees the origin's buffer at once, and a flush orders a get after a put.
SCENARIO(requests_and_flushes) {
    const Window window(Kind::created, 100 * kib);
    const Buffer local(window.bytes().size(), 1);
    window.epoch(Sync::lock_all, [&] {
        in_pieces(local.bytes(), [&](Bytes piece, MPI_Aint offset) {
            const int count = static_cast<int>(piece.size());
            MPI_Request request = MPI_REQUEST_NULL;
            fill(piece, count);
            MPI_Rput(piece.data(), count, MPI_BYTE, partner(), offset, count, MPI_BYTE, window, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            fill(piece, 0);
            MPI_Win_flush(partner(), window);
            MPI_Rget(piece.data(), count, MPI_BYTE, partner(), offset, count, MPI_BYTE, window, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            verify(piece, count);
        });
    });
}

// Every rank adds to every rank's array at once, then reads its partner's sums as it replaces them.
SCENARIO(accumulate) {
    constexpr int count = 3000;
    for (const Kind kind : kinds) {
        const Window window(kind, count * sizeof(std::int64_t));
        std::vector<std::int64_t> terms(count);
        std::iota(terms.begin(), terms.end(), rank());
        window.epoch(Sync::lock_all, [&] {
            for (int target = 0; target < ranks(); ++target) {
                MPI_Accumulate(terms.data(), count, MPI_INT64_T, target, window.at(target), count,
                               MPI_INT64_T, MPI_SUM, window);
            }
        });
        std::vector<std::int64_t> sums(count);
        window.epoch(Sync::fence, [&] {
            MPI_Get_accumulate(terms.data(), count, MPI_INT64_T, sums.data(), count, MPI_INT64_T, partner(),
                               window.at(partner()), count, MPI_INT64_T, MPI_REPLACE, window);
        });
        for (int index = 0; index < count; ++index) {
            CHECK_THAT(sums[index], ==, ranks() * index + ranks() * (ranks() - 1) / 2);
            CHECK_THAT(window.words()[index], ==, partner() + index);
        }
    }
}

// osc/rdma offers a single element to the transport's atomics, which take only a 64-bit integer sum.
SCENARIO(accumulate_one) {
    struct Cells {
        std::int64_t sum, largest, replaced;
        double real;
        std::int32_t narrow;
    };
    const Window window(Kind::created, sizeof(Cells));
    const Cells terms{rank() + 1, rank() + 1, rank() + 1, 0.5, 3};
    const auto apply = [&](std::size_t offset, MPI_Datatype type, MPI_Op operation) {
        MPI_Accumulate(reinterpret_cast<const char*>(&terms) + offset, 1, type, partner(),
                       static_cast<MPI_Aint>(offset), 1, type, operation, window);
    };
    for (const Sync sync : {Sync::lock_all, Sync::exclusive_lock, Sync::fence}) {
        window.epoch(sync, [&] {
            apply(offsetof(Cells, sum), MPI_INT64_T, MPI_SUM);
            apply(offsetof(Cells, largest), MPI_INT64_T, MPI_MAX);
            apply(offsetof(Cells, replaced), MPI_INT64_T, MPI_REPLACE);
            apply(offsetof(Cells, real), MPI_DOUBLE, MPI_SUM);
            apply(offsetof(Cells, narrow), MPI_INT32_T, MPI_SUM);
        });
    }
    const Cells& cells = *reinterpret_cast<const Cells*>(window.bytes().data());
    CHECK_THAT(cells.sum, ==, 3 * (partner() + 1));
    CHECK_THAT(cells.largest, ==, partner() + 1);
    CHECK_THAT(cells.replaced, ==, partner() + 1);
    CHECK_THAT(cells.real, ==, 1.5);
    CHECK_THAT(cells.narrow, ==, 9);
}

SCENARIO(fetch_and_op) {
    draw_tickets([](const Window& window, int owner) {
        const std::int64_t one = 1;
        std::int64_t ticket = -1;
        MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, owner, 0, MPI_SUM, window);
        MPI_Win_flush(owner, window);
        return ticket;
    });
}

SCENARIO(compare_and_swap) {
    draw_tickets([](const Window& window, int owner) {
        std::int64_t guess = -1;
        std::int64_t found = 0;
        while (found != guess) {
            guess = found;
            const std::int64_t next = guess + 1;
            MPI_Compare_and_swap(&next, &guess, &found, MPI_INT64_T, owner, 0, window);
            MPI_Win_flush(owner, window);
        }
        return found;
    });
}

// The targets stay outside MPI until a flag arrives, which is sent only after the first epoch has ended.
// If that epoch needed them, the job would never end.
SCENARIO(sleeping_target) {
    const Window window(Kind::created, 300 * kib);
    constexpr MPI_Aint flag_size = sizeof(std::int64_t);
    if (!leads()) {
        while (*static_cast<volatile std::int64_t*>(window.words()) == 0) {
            sleep_ms(5);
        }
        verify(window.bytes().subspan(flag_size), partner());
        return;
    }
    const auto put_under_lock = [&](std::size_t size, MPI_Aint offset) {
        const Buffer local(size, 1);
        fill(local.bytes(), rank());
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, partner(), 0, window);
        window.put(local.bytes(), offset);
        MPI_Win_unlock(partner(), window);
    };
    sleep_ms(200); // Only makes the test stricter: the targets have surely left MPI.
    put_under_lock(window.bytes().size() - flag_size, flag_size);
    put_under_lock(flag_size, 0);
}
