#include "support/harness.hpp"

#include "support/counters.hpp"

#include <dlfcn.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <thread>

namespace mpitest {
namespace {

int world_rank = -1;
int world_size = 0;
std::string running;

std::map<std::string, void (*)()>& scenarios() {
    static std::map<std::string, void (*)()> table;
    return table;
}

/// A leak report can name the plugin only if it is still mapped at exit.
void keep_plugin_mapped() {
#ifdef __SANITIZE_ADDRESS__
    dlopen(IBRING_PLUGIN, RTLD_NOW | RTLD_NOLOAD);
#endif
}

void run_scenario(const std::string& word) {
    running = word;
    const auto found = scenarios().find(word.substr(0, word.find('=')));
    if (found == scenarios().end()) {
        fail("no such scenario");
    }
    const double start = MPI_Wtime();
    found->second();
    if (rank() == 0) {
        fmt::print("passed {} in {:.2f} s\n", word, MPI_Wtime() - start);
        std::fflush(stdout);
    }
}

} // namespace

int rank() {
    return world_rank;
}

int ranks() {
    return world_size;
}

int partner() {
    CHECK(ranks() % 2 == 0);
    return (rank() + ranks() / 2) % ranks();
}

bool leads() {
    return rank() < partner();
}

std::string argument() {
    const std::size_t sign = running.find('=');
    return sign == std::string::npos ? "" : running.substr(sign + 1);
}

std::size_t argument_or(std::size_t fallback) {
    return argument().empty() ? fallback : std::stoull(argument());
}

void fail(std::string_view message) {
    fmt::print(stderr, "CHECK FAILED on rank {} in {}: {}\n", rank(), running, message);
    std::_Exit(EXIT_FAILURE); // Not MPI_Abort, which a fault-tolerant job survives.
}

void sleep_ms(std::size_t milliseconds) {
    std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
}

void progress_for_ms(std::size_t milliseconds) {
    const double end = MPI_Wtime() + static_cast<double>(milliseconds) / 1000;
    while (MPI_Wtime() < end) {
        int found = 0;
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_SELF, &found, MPI_STATUS_IGNORE);
    }
}

MPI_Comm spawn(std::string scenario, int children, MPI_Comm parents) {
    std::array<char*, 2> arguments{scenario.data(), nullptr};
    MPI_Comm family = MPI_COMM_NULL;
    MPI_Comm_spawn(std::filesystem::read_symlink("/proc/self/exe").c_str(), arguments.data(), children,
                   MPI_INFO_NULL, 0, parents, &family, MPI_ERRCODES_IGNORE);
    return family;
}

Scenario::Scenario(const char* name, void (*body)()) noexcept {
    scenarios().emplace(name, body);
}

int run(int argc, char** argv) {
    const bool threads = argc > 1 && std::string_view(argv[1]) == "--threads";
    const int wanted = threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
    int provided = 0;
    MPI_Init_thread(&argc, &argv, wanted, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world_size);
    CHECK_THAT(provided, >=, wanted);
    keep_plugin_mapped();

    const int first = threads ? 2 : 1;
    for (int index = first; index < argc; ++index) {
        if (index > first) {
            MPI_Barrier(MPI_COMM_WORLD);
        }
        run_scenario(argv[index]);
    }
    close_counters();
    MPI_Finalize();
    return EXIT_SUCCESS;
}

} // namespace mpitest
