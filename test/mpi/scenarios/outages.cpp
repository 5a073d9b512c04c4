// Links that go down under a running job. The argument is the rail, whose interface is railN, or
// whose modelled device is modelN.
#include "model/control.hpp"
#include "support/counters.hpp"
#include "support/harness.hpp"
#include "support/stream.hpp"

#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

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

std::uint64_t bytes_on_rail() {
    const auto now = counters();
    return argument() == "0" ? now.rail0_bytes : now.rail1_bytes;
}

} // namespace

// The link stays down.
SCENARIO(rail_fails) {
    interrupted_traffic(1, [] { set_link(false); });
    interrupted_traffic(2, [] {});
}

// Ends only when every rank has moved bytes on the rail again.
SCENARIO(rail_returns) {
    const std::uint64_t before = bytes_on_rail();
    set_link(true);
    const Buffer out(4 * mib, 1);
    const Buffer in(out.size(), 3);
    int used = 0;
    for (Seed round = 0; used == 0; ++round) {
        exchange(out.bytes(), in.bytes(), round, partner());
        used = bytes_on_rail() > before ? 1 : 0;
        MPI_Allreduce(MPI_IN_PLACE, &used, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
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
