// Open MPI 5 with --with-ft ulfm: the last rank is killed, and the others shrink and go on.
#include "support/flag.hpp"
#include "support/harness.hpp"
#include "support/stream.hpp"

#include <mpi-ext.h>

#include <csignal>
#include <vector>

using namespace mpitest;

namespace {

constexpr std::size_t long_message = 64 * mib;

int victim() {
    return ranks() - 1;
}

void die() {
    std::raise(SIGKILL);
}

void expect_death(int result) {
    int error = MPI_SUCCESS;
    MPI_Error_class(result, &error);
    CHECK_THAT(error, ==, MPIX_ERR_PROC_FAILED);
}

/// A synchronous send cannot end unless it is matched, or its peer is known to be dead.
void learn_of_death() {
    expect_death(MPI_Ssend(nullptr, 0, MPI_BYTE, victim(), 99, MPI_COMM_WORLD));
}

/// A death inside a peer's MPI_Init ends the whole job. A barrier would make the first contact.
void hold_victim_until_all_have_started() {
    for (int survivor = 0; survivor < victim(); ++survivor) {
        const Flag started;
        if (rank() == survivor) {
            started.raise();
        } else if (rank() == victim()) {
            started.await_outside_mpi();
        }
    }
}

void survive(void (*last_moments)(), void (*bystander)()) {
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    hold_victim_until_all_have_started();
    if (rank() == victim()) {
        last_moments();
        die();
    }
    if (rank() == 0) {
        bystander();
    }
    learn_of_death();

    MPI_Comm survivors = MPI_COMM_NULL;
    CHECK(MPIX_Comm_shrink(MPI_COMM_WORLD, &survivors) == MPI_SUCCESS);
    int members = 0;
    MPI_Comm_size(survivors, &members);
    CHECK_THAT(members, ==, ranks() - 1);
    for (Seed round = 0; round < 40; ++round) {
        all_to_all(round == 20 ? 2 * mib : mixed_size(round, 100 * kib), round, survivors);
    }
    MPI_Comm_free(&survivors);
}

MPI_Request start_receiving(const Buffer& buffer, int from) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Irecv(buffer.data(), buffer.count(), MPI_BYTE, from, 0, MPI_COMM_WORLD, &request);
    wait_for_first_bytes(buffer.bytes(), request);
    return request;
}

} // namespace

// The victim dies with its own first request unanswered, as the others make theirs.
SCENARIO(dies_connecting) {
    survive(
        [] {
            MPI_Request request = MPI_REQUEST_NULL;
            MPI_Isend(nullptr, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &request);
        },
        [] {});
}

SCENARIO(dies_with_full_ring) {
    survive(
        [] {
            ping_pong(100, 0);
            sleep_ms(500);
        },
        [] {
            ping_pong(100, victim());
            const Buffer buffer(kib);
            std::vector<MPI_Request> requests(1000);
            for (MPI_Request& request : requests) {
                MPI_Isend(buffer.data(), buffer.count(), MPI_BYTE, victim(), 0, MPI_COMM_WORLD, &request);
            }
            for (MPI_Request& request : requests) {
                if (const int result = MPI_Wait(&request, MPI_STATUS_IGNORE); result != MPI_SUCCESS) {
                    expect_death(result);
                }
            }
        });
}

SCENARIO(dies_being_read) {
    survive(
        [] {
            const Buffer buffer(long_message);
            fill(buffer.bytes(), 1);
            MPI_Request request = MPI_REQUEST_NULL;
            MPI_Isend(buffer.data(), buffer.count(), MPI_BYTE, 0, 0, MPI_COMM_WORLD, &request);
            MPI_Recv(nullptr, 0, MPI_BYTE, 0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            die();
        },
        [] {
            const Buffer buffer(long_message);
            MPI_Request request = start_receiving(buffer, victim());
            MPI_Send(nullptr, 0, MPI_BYTE, victim(), 1, MPI_COMM_WORLD);
            if (const int result = MPI_Wait(&request, MPI_STATUS_IGNORE); result != MPI_SUCCESS) {
                expect_death(result);
            } else {
                verify(buffer.bytes(), 1); // The read outran a victim that was waiting for a CPU.
            }
        });
}

SCENARIO(dies_reading) {
    survive(
        [] {
            const Buffer buffer(long_message);
            start_receiving(buffer, 0);
            die();
        },
        [] {
            const Buffer buffer(long_message);
            fill(buffer.bytes(), 1);
            expect_death(MPI_Send(buffer.data(), buffer.count(), MPI_BYTE, victim(), 0, MPI_COMM_WORLD));
        });
}
