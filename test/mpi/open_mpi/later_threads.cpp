// Open MPI 5 can turn threads on after it has started the BTLs.
#include "support/harness.hpp"
#include "support/pattern.hpp"

#include <array>
#include <thread>
#include <vector>

using namespace mpitest;

namespace {

/// 5.0 grants what is asked for, and does not say so. 6.0 says, and may keep to the process's first level.
bool grants_threads(MPI_Session session) {
    MPI_Info info = MPI_INFO_NULL;
    std::array<char, 32> level{};
    int length = level.size();
    int found = 0;
    MPI_Session_get_info(session, &info);
    MPI_Info_get_string(info, "thread_level", &length, level.data(), &found);
    MPI_Info_free(&info);
    const bool granted = found == 0 || std::string_view(level.data()) == "MPI_THREAD_MULTIPLE";
    CHECK(granted || OMPI_MAJOR_VERSION > 5);
    return granted;
}

} // namespace

// MPI_Init asked for no threads, and a session that is opened afterwards does.
SCENARIO(threads_in_later_session) {
    int level = 0;
    MPI_Query_thread(&level);
    CHECK_THAT(level, ==, MPI_THREAD_SINGLE);
    all_to_all(kib, 0);

    MPI_Info info = MPI_INFO_NULL;
    MPI_Session session = MPI_SESSION_NULL;
    MPI_Group group = MPI_GROUP_NULL;
    MPI_Info_create(&info);
    MPI_Info_set(info, "thread_level", "MPI_THREAD_MULTIPLE");
    MPI_Session_init(info, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Info_free(&info);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);

    std::vector<MPI_Comm> comms(4, MPI_COMM_NULL);
    for (std::size_t index = 0; index < comms.size(); ++index) {
        MPI_Comm_create_from_group(group, fmt::format("ibring.{}", index).c_str(), MPI_INFO_NULL,
                                   MPI_ERRORS_ARE_FATAL, &comms[index]);
        all_to_all(8, index, comms[index]);
    }
    const auto exchange = [&](std::size_t index) {
        for (Seed round = 0; round < 300; ++round) {
            const Seed seed = seed_of(index, round);
            all_to_all(mixed_size(seed, 200 * kib), seed, comms[index]);
        }
    };
    if (grants_threads(session)) {
        std::vector<std::jthread> threads;
        threads.reserve(comms.size());
        for (std::size_t index = 0; index < comms.size(); ++index) {
            threads.emplace_back(exchange, index);
        }
    } else {
        exchange(0);
    }
    for (MPI_Comm& comm : comms) {
        MPI_Comm_free(&comm);
    }
    MPI_Group_free(&group);
    MPI_Session_finalize(&session);
}
