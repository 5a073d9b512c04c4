// Links that go down under a running job. The argument is the rail, whose interface is railN, or
// whose modelled device is modelN.
#include "model/control.hpp"
#include "support/harness.hpp"
#include "support/stream.hpp"
#include "support/window.hpp"

#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

using namespace mpitest;

namespace {

/// Rank 0 alone works the switch.
void set_link(bool up) {
    if (rank() != 0) {
        return;
    }
    if (model::is_present()) {
        model::change(fmt::format("node0/model{} {}", argument(), up ? "up" : "down"));
        return;
    }
    if (std::getenv("IBRING_TEST_GUEST") == nullptr) {
        fail("this scenario takes a network interface down, so it runs only in a test guest");
    }
    ifreq request{};
    fmt::format("rail{}", argument()).copy(request.ifr_name, IFNAMSIZ - 1);
    const int control = socket(AF_INET, SOCK_DGRAM, 0);
    CHECK(ioctl(control, SIOCGIFFLAGS, &request) == 0);
    request.ifr_flags = static_cast<short>(up ? request.ifr_flags | IFF_UP : request.ifr_flags & ~IFF_UP);
    CHECK(ioctl(control, SIOCSIFFLAGS, &request) == 0);
    close(control);
}

/// Calls `interrupt` while a long message and a flood of mixed sizes are under way in each direction, and
/// then checks all of them.
void interrupted_traffic(Seed seed, void (*interrupt)()) {
    const Buffer out(16 * mib, 1);
    const Buffer in(out.size());
    fill(out.bytes(), seed_of(seed, rank()));
    ping_pong(40, partner());

    std::array<MPI_Request, 2> requests{};
    MPI_Irecv(in.data(), in.count(), MPI_BYTE, partner(), 1, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(out.data(), out.count(), MPI_BYTE, partner(), 1, MPI_COMM_WORLD, &requests[1]);
    if (rank() == 0) {
        wait_for_first_bytes(in.bytes(), requests[0]);
    }
    const Stream stream{seed, 300, 200 * kib};
    const Flood flood(stream, partner());
    interrupt();
    stream.drain(partner());
    MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
    verify(in.bytes(), seed_of(seed, partner()));
}

void take_down_for_a_second() {
    set_link(false);
    progress_for_ms(1000);
    set_link(true);
}

} // namespace

// The link stays down.
SCENARIO(rail_fails) {
    interrupted_traffic(1, [] { set_link(false); });
    interrupted_traffic(2, [] {});
}

SCENARIO(rail_returns) {
    set_link(true);
    use_rail(argument_or(0));
}

SCENARIO(rail_is_used) {
    use_rail(argument_or(0));
}

// Every rank raises a counter at each end of the cut, and each count must be fetched exactly once.
SCENARIO(counters_through_a_cut) {
    constexpr int turns = 60;
    const Window window(Kind::created, 8);
    use_rail(0);
    use_rail(1);
    const std::array owners{0, ranks() - 1};
    std::array<std::vector<std::int64_t>, 2> fetched;
    MPI_Win_lock_all(0, window);
    for (int turn = 0; turn < turns; ++turn) {
        if (turn == turns / 3) {
            set_link(false);
        }
        for (std::size_t i = 0; i < owners.size(); ++i) {
            const std::int64_t one = 1;
            MPI_Fetch_and_op(&one, &fetched[i].emplace_back(), MPI_INT64_T, owners[i], window.at(owners[i]),
                             MPI_SUM, window);
            MPI_Win_flush(owners[i], window);
        }
    }
    MPI_Win_unlock_all(window);
    for (const std::vector<std::int64_t>& own : fetched) {
        std::vector<std::int64_t> all(own.size() * ranks());
        MPI_Allgather(own.data(), turns, MPI_INT64_T, all.data(), turns, MPI_INT64_T, MPI_COMM_WORLD);
        std::ranges::sort(all);
        for (std::size_t count = 0; count < all.size(); ++count) {
            CHECK_THAT(all[count], ==, static_cast<std::int64_t>(count));
        }
    }
    if (rank() == owners[0] || rank() == owners[1]) {
        CHECK_THAT(*window.words(), ==, turns * ranks());
    }
}

SCENARIO(outage) {
    interrupted_traffic(3, take_down_for_a_second);
}

// The link may fail again while the last failure is still being repaired.
SCENARIO(flapping) {
    for (Seed round = 0; round < 2; ++round) {
        interrupted_traffic(round, [] {
            for (const std::size_t milliseconds : {300, 20, 150}) {
                set_link(false);
                progress_for_ms(milliseconds);
                set_link(true);
                progress_for_ms(350 - milliseconds);
            }
        });
    }
}
