// Open MPI 5: each session loads, starts, stops and unloads the plugin, in one process.
#include "support/harness.hpp"
#include "support/pattern.hpp"

#include <filesystem>

using namespace mpitest;

namespace {

void run_session(Seed seed) {
    MPI_Session session = MPI_SESSION_NULL;
    MPI_Group group = MPI_GROUP_NULL;
    MPI_Comm comm = MPI_COMM_NULL;
    CHECK(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session) == MPI_SUCCESS);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, fmt::format("ibring.{}", seed).c_str(), MPI_INFO_NULL,
                               MPI_ERRORS_ARE_FATAL, &comm);
    for (Seed round = 0; round < 40; ++round) {
        all_to_all(round == 20 ? mib : mixed_size(round, 100 * kib), seed_of(seed, round), comm);
    }
    int own_rank = 0;
    MPI_Comm_rank(comm, &own_rank);
    MPI_Comm_free(&comm);
    if (seed == 0 && own_rank == 0) {
        sleep_ms(1000); // By then the host's other rank waits in the next session's fence.
    }
    MPI_Group_free(&group);
    CHECK(MPI_Session_finalize(&session) == MPI_SUCCESS);
}

/// Open device files, and the unmap watch.
int descriptors_left() {
    int count = 0;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
        std::error_code gone;
        const std::string target = std::filesystem::read_symlink(entry, gone);
        if (target.find("infiniband") != std::string::npos ||
            target.find("userfaultfd") != std::string::npos) {
            ++count;
        }
    }
    return count;
}

} // namespace

int main() {
    for (Seed seed = 0; seed < 3; ++seed) {
        run_session(seed);
        CHECK_THAT(descriptors_left(), ==, 0);
    }
}
