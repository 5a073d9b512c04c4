// Short sends, which ibring makes without ob1, among those that it must leave to ob1.
#include "support/counters.hpp"
#include "support/harness.hpp"
#include "support/pattern.hpp"

#include <algorithm>
#include <array>
#include <vector>

using namespace mpitest;

namespace {

void receive_next(Bytes room, std::size_t size, int number, int from, MPI_Comm comm) {
    MPI_Status status;
    MPI_Recv(room.data(), static_cast<int>(room.size()), MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, comm,
             &status);
    int count = 0;
    MPI_Get_count(&status, MPI_BYTE, &count);
    CHECK_THAT(status.MPI_SOURCE, ==, from);
    CHECK_THAT(status.MPI_TAG, ==, number);
    CHECK_THAT(count, ==, size);
    verify(room.first(size), seed_of(number));
}

void send_in_some_way(Bytes bytes, int number, int to, MPI_Comm comm) {
    const int count = static_cast<int>(bytes.size());
    MPI_Request request = MPI_REQUEST_NULL;
    fill(bytes, seed_of(number));
    if (number % 1000 == 7) {
        MPI_Ssend(bytes.data(), count, MPI_BYTE, to, number, comm);
    } else if (number % 10 == 3) {
        MPI_Send_init(bytes.data(), count, MPI_BYTE, to, number, comm, &request);
        MPI_Start(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Request_free(&request);
    } else if (number % 2 == 0) {
        MPI_Send(bytes.data(), count, MPI_BYTE, to, number, comm);
    } else {
        MPI_Isend(bytes.data(), count, MPI_BYTE, to, number, comm, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

/// A stream each way in turn. Only these two may use `comm` meanwhile.
void trade(int messages, int other, MPI_Comm comm) {
    const Buffer buffer(300, 1);
    for (const bool sends : {leads(), !leads()}) {
        for (int number = 0; number < messages; ++number) {
            const std::size_t size = seed_of(number) % (number % 4 == 0 ? buffer.size() : 30);
            sends ? send_in_some_way(buffer.bytes().first(size), number, other, comm)
                  : receive_next(buffer.bytes(), size, number, other, comm);
        }
    }
}

/// This rank and its partner, with the leader last.
MPI_Comm reversed_pair() {
    MPI_Comm pair = MPI_COMM_NULL;
    MPI_Comm_split(MPI_COMM_WORLD, std::min(rank(), partner()), -rank(), &pair);
    return pair;
}

/// `places` are those of the type's bytes in the buffer.
void trade_one(MPI_Datatype type, int count, const std::vector<std::size_t>& places) {
    std::array<std::byte, 64> out{};
    std::array<std::byte, 64> theirs{};
    std::vector<std::byte> in(places.size());
    fill(out, seed_of(rank()));
    fill(theirs, seed_of(partner()));
    MPI_Type_commit(&type);
    MPI_Sendrecv(out.data(), count, type, partner(), 0, in.data(), static_cast<int>(in.size()), MPI_PACKED,
                 partner(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (std::size_t index = 0; index < in.size(); ++index) {
        CHECK(in[index] == theirs.at(places[index]));
    }
    MPI_Type_free(&type);
}

} // namespace

// More than ob1's 16-bit numbers can count.
SCENARIO(short_sends_keep_order) {
    MPI_Comm pair = reversed_pair();
    trade(70'000, leads() ? 0 : 1, pair);
    MPI_Comm_free(&pair);
}

SCENARIO(short_datatypes) {
    for (int round = 0; round < 40; ++round) { // By datagram, by queue and by ring.
        MPI_Datatype type = MPI_DATATYPE_NULL;
        const int offset = 5;
        MPI_Type_create_indexed_block(1, 3, &offset, MPI_BYTE, &type);
        trade_one(type, 2, {5, 6, 7, 8, 9, 10});
        MPI_Type_create_resized(MPI_INT16_T, 0, 8, &type);
        trade_one(type, 3, {0, 1, 8, 9, 16, 17});
        MPI_Type_dup(MPI_SHORT_INT, &type);
        trade_one(type, 1, {0, 1, 4, 5, 6, 7});
        const std::array backwards{2, 0};
        MPI_Type_create_indexed_block(2, 2, backwards.data(), MPI_BYTE, &type);
        trade_one(type, 1, {2, 3, 0, 1});
    }
}

// Each communicator has numbers of its own, also when it takes the place of one that was freed.
SCENARIO(short_sends_by_communicator) {
    for (int round = 0; round < 3; ++round) {
        MPI_Comm pair = reversed_pair();
        const int other = leads() ? 0 : 1;
        MPI_Comm across = MPI_COMM_NULL;
        MPI_Intercomm_create(MPI_COMM_SELF, 0, pair, other, 0, &across);
        for (int turn = 0; turn < 2; ++turn) {
            trade(50, other, pair);
            trade(50, 0, across);
        }

        // ob1 stops numbering then, but for that of 5.0, which loses the assertion.
        MPI_Info info = MPI_INFO_NULL;
        MPI_Info_create(&info);
        MPI_Info_set(info, "mpi_assert_allow_overtaking", "true");
        MPI_Comm_set_info(pair, info);
        MPI_Info_free(&info);
        MPI_Barrier(across);
        const ibring::Counters before = counters();
        trade(50, other, pair);
        CHECK(since(before).direct_sends == 0 || OMPI_MAJOR_VERSION == 5);

        MPI_Comm_free(&across);
        MPI_Comm_free(&pair);
    }
}
