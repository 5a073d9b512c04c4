#include "support/stream.hpp"

#include "support/counters.hpp"
#include "support/harness.hpp"

#include <array>

namespace mpitest {
namespace {

std::size_t total_size(const Stream& stream) {
    std::size_t total = 0;
    for (int index = 0; index < stream.messages; ++index) {
        total += stream.size_at(rank(), index);
    }
    return total;
}

} // namespace

void Stream::drain(int from) const {
    const Buffer buffer(largest, 5);
    for (int index = 0; index < messages; ++index) {
        receive(buffer.bytes().last(size_at(from, index)), seed_at(from, index), from, tag, comm);
    }
}

Flood::Flood(const Stream& stream, int to) : buffer_(total_size(stream), 1), requests_(stream.messages) {
    Bytes rest = buffer_.bytes();
    for (int index = 0; index < stream.messages; ++index) {
        const Bytes message = rest.first(stream.size_at(rank(), index));
        rest = rest.subspan(message.size());
        fill(message, stream.seed_at(rank(), index));
        MPI_Isend(message.data(), static_cast<int>(message.size()), MPI_BYTE, to, stream.tag, stream.comm,
                  &requests_[index]);
    }
}

Flood::~Flood() {
    if (!requests_.empty()) {
        CHECK(MPI_Waitall(static_cast<int>(requests_.size()), requests_.data(), MPI_STATUSES_IGNORE) ==
              MPI_SUCCESS);
    }
}

void Flood::let_go() {
    for (MPI_Request& request : requests_) {
        MPI_Request_free(&request);
    }
    requests_.clear();
}

void ping_pong(int round_trips, int peer) {
    std::array<std::byte, 8> ball{};
    for (int stroke = 0; stroke < 2 * round_trips; ++stroke) {
        if ((stroke % 2 == 0) == (rank() < peer)) {
            send(ball, seed_of(stroke), peer);
        } else {
            receive(ball, seed_of(stroke), peer);
        }
    }
}

void earn_rings() {
    constexpr double patience_s = 60;
    const double start = MPI_Wtime();
    Seed round = 0;
    for (int everywhere = 0; everywhere == 0; ++round) {
        CHECK(MPI_Wtime() - start < patience_s);
        const ibring::Counters before = counters();
        all_to_all(8, round);
        const ibring::Counters cost = since(before);
        const int here = cost.ring_sends >= static_cast<std::uint64_t>(ranks() - 1) ? 1 : 0;
        MPI_Allreduce(&here, &everywhere, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    }
}

void use_rail(std::size_t rail) {
    const ibring::Counters before = counters();
    const Buffer out(4 * mib, 1);
    const Buffer in(out.size(), 3);
    Seed round = 0;
    for (int everywhere = 0; everywhere == 0; ++round) {
        exchange(out.bytes(), in.bytes(), round, partner());
        const ibring::Counters moved = since(before);
        const int here = (rail == 0 ? moved.rail0_bytes : moved.rail1_bytes) > 0 ? 1 : 0;
        MPI_Allreduce(&here, &everywhere, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    }
}

void wait_for_first_bytes(Bytes bytes, MPI_Request& request) {
    const volatile auto* first = reinterpret_cast<const volatile std::uint64_t*>(bytes.data());
    while (*first == 0) {
        int done = 0;
        CHECK(MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS);
        CHECK(done == 0);
    }
}

} // namespace mpitest
