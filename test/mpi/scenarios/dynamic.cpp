// Processes of other jobs, whose ranks repeat this job's.
#include "support/harness.hpp"
#include "support/pattern.hpp"

#include <array>

using namespace mpitest;

namespace {

using Port = std::array<char, MPI_MAX_PORT_NAME>;

MPI_Comm parent() {
    MPI_Comm family = MPI_COMM_NULL;
    MPI_Comm_get_parent(&family);
    return family;
}

/// The last rank's sends are still incomplete when it disconnects, which makes no progress.
void send_without_waiting(MPI_Comm comm) {
    static const Buffer buffer(64);
    int own = 0;
    int size = 0;
    MPI_Comm_rank(comm, &own);
    MPI_Comm_size(comm, &size);
    fill(buffer.bytes(), 1);
    for (int message = 0; message < 8; ++message) {
        if (own == size - 1) {
            MPI_Request request = MPI_REQUEST_NULL;
            MPI_Isend(buffer.data(), buffer.count(), MPI_BYTE, 0, 0, comm, &request);
            MPI_Request_free(&request);
        } else if (own == 0) {
            receive(buffer.bytes(), 1, size - 1, 0, comm);
        }
    }
}

void talk_and_disconnect(MPI_Comm between, bool second) {
    MPI_Comm merged = MPI_COMM_NULL;
    MPI_Intercomm_merge(between, second ? 1 : 0, &merged);
    for (Seed round = 0; round < 40; ++round) {
        all_to_all(round == 20 ? mib : mixed_size(round, 100 * kib), round, merged);
    }
    send_without_waiting(merged);
    MPI_Comm_free(&merged);
    MPI_Comm_disconnect(&between);
}

} // namespace

SCENARIO(spawn) {
    talk_and_disconnect(spawn("spawned", 2, MPI_COMM_WORLD), false);
}

SCENARIO(spawned) {
    talk_and_disconnect(parent(), true);
}

// A server and a client in two new jobs, which know of each other only by a port's name.
SCENARIO(connect_and_accept) {
    if (rank() != 0) {
        return;
    }
    Port port{};
    MPI_Comm server = spawn("server", 1, MPI_COMM_SELF);
    MPI_Recv(port.data(), port.size(), MPI_CHAR, 0, 0, server, MPI_STATUS_IGNORE);
    MPI_Comm client = spawn("client", 1, MPI_COMM_SELF);
    MPI_Send(port.data(), port.size(), MPI_CHAR, 0, 0, client);
    MPI_Comm_disconnect(&client);
    MPI_Comm_disconnect(&server);
}

SCENARIO(server) {
    Port port{};
    MPI_Comm family = parent();
    MPI_Open_port(MPI_INFO_NULL, port.data());
    MPI_Send(port.data(), port.size(), MPI_CHAR, 0, 0, family);
    MPI_Comm client = MPI_COMM_NULL;
    MPI_Comm_accept(port.data(), MPI_INFO_NULL, 0, MPI_COMM_WORLD, &client);
    talk_and_disconnect(client, false);
    MPI_Close_port(port.data());
    MPI_Comm_disconnect(&family);
}

SCENARIO(client) {
    Port port{};
    MPI_Comm family = parent();
    MPI_Recv(port.data(), port.size(), MPI_CHAR, 0, 0, family, MPI_STATUS_IGNORE);
    MPI_Comm server = MPI_COMM_NULL;
    MPI_Comm_connect(port.data(), MPI_INFO_NULL, 0, MPI_COMM_WORLD, &server);
    talk_and_disconnect(server, true);
    MPI_Comm_disconnect(&family);
}
