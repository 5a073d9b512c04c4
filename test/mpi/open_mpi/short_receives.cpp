// A message that is longer than its receive buffer fills the buffer, raises MPI_ERR_TRUNCATE, and touches
// nothing else.
#include "support/harness.hpp"
#include "support/pattern.hpp"

#include <algorithm>

using namespace mpitest;

namespace {

enum class Posted { early, late, from_anyone, matched, persistent };

int receive_into(std::byte* buffer, int count, MPI_Datatype type, Posted posted) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (posted == Posted::early) {
        MPI_Irecv(buffer, count, type, partner(), 0, MPI_COMM_WORLD, &request);
    }
    MPI_Send(nullptr, 0, MPI_BYTE, partner(), 1, MPI_COMM_WORLD);
    if (posted == Posted::matched) {
        MPI_Message message = MPI_MESSAGE_NULL;
        MPI_Mprobe(partner(), 0, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
        MPI_Imrecv(buffer, count, type, &message, &request);
    } else if (posted == Posted::persistent) {
        MPI_Recv_init(buffer, count, type, partner(), 0, MPI_COMM_WORLD, &request);
        MPI_Start(&request);
    } else if (posted == Posted::late) {
        MPI_Probe(partner(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        return MPI_Recv(buffer, count, type, partner(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else if (posted == Posted::from_anyone) {
        return MPI_Recv(buffer, count, type, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    const int result = MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (request != MPI_REQUEST_NULL) {
        MPI_Request_free(&request);
    }
    return result;
}

void send_too_much(std::size_t length, std::size_t capacity, Posted posted) {
    const Seed seed = seed_of(length, capacity, posted);
    const Buffer message(length);
    fill(message.bytes(), seed);
    if (leads()) {
        MPI_Recv(nullptr, 0, MPI_BYTE, partner(), 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(MPI_Send(message.data(), message.count(), MPI_BYTE, partner(), 0, MPI_COMM_WORLD) ==
              MPI_SUCCESS);
        return;
    }
    const Buffer space(length);
    const Bytes beyond = space.bytes().subspan(capacity);
    fill(beyond, 1);
    // Elements of several bytes show that the buffer is measured by its datatype.
    const bool words = capacity % 4 == 0;
    const int result = receive_into(capacity == 0 ? nullptr : space.data(),
                                    static_cast<int>(words ? capacity / 4 : capacity),
                                    words ? MPI_INT32_T : MPI_BYTE, posted);
    int error = MPI_SUCCESS;
    MPI_Error_class(result, &error);
    CHECK_THAT(error, ==, capacity < length ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
    CHECK(std::ranges::equal(space.bytes().first(capacity), message.bytes().first(capacity)));
    verify(beyond, 1);
}

} // namespace

SCENARIO(short_receives) {
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    for (const std::size_t length : {4 * kib, 40 * kib, 100 * kib, 300 * kib, 3 * mib}) {
        for (const std::size_t capacity :
             {std::size_t{0}, std::size_t{1000}, length / 2, length - 1, length}) {
            for (const Posted posted :
                 {Posted::early, Posted::late, Posted::from_anyone, Posted::matched, Posted::persistent}) {
                send_too_much(length, capacity, posted);
            }
        }
    }
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
}
