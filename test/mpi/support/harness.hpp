// Scenarios and checks for the programs that mpirun starts.
//
//   PROGRAM [--threads] SCENARIO[=ARGUMENT]...
//
// Every rank runs each scenario in turn. A barrier separates two scenarios, but none precedes the first or
// follows the last: the first finds no connections, and the last runs straight into MPI_Finalize.
#pragma once

#include <fmt/core.h>
#include <mpi.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace mpitest {

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = 1024 * kib;

/// In MPI_COMM_WORLD.
int rank();
int ranks();
/// The other end of this rank's pair. Pairs span the two halves of the job, and so the two hosts.
int partner();
/// True at one end of each pair.
bool leads();

/// What followed the running scenario's name.
std::string argument();
std::size_t argument_or(std::size_t fallback);

/// Prints the message with the rank and the scenario, and ends the job.
[[noreturn]] void fail(std::string_view message);

/// Sleeps outside MPI.
void sleep_ms(std::size_t milliseconds);

/// Waits inside MPI, so that the transport keeps working.
void progress_for_ms(std::size_t milliseconds);

/// Starts this program again, to run one scenario.
MPI_Comm spawn(std::string scenario, int children, MPI_Comm parents);

struct Scenario {
    Scenario(const char* name, void (*body)()) noexcept;
};

/// Starts MPI, runs the scenarios that the arguments name, and finalizes. It is `main`, unless the program
/// has its own.
int run(int argc, char** argv);

} // namespace mpitest

#define SCENARIO(name)                                                                                       \
    static void name##_scenario();                                                                           \
    static const mpitest::Scenario name##_entry{#name, name##_scenario};                                     \
    static void name##_scenario()

#define CHECK(condition)                                                                                     \
    ((condition) ? void() : mpitest::fail(fmt::format("{}:{}: not true: {}", __FILE__, __LINE__, #condition)))

/// CHECK_THAT(count, <=, 16) prints both values when it fails.
#define CHECK_THAT(left, relation, right)                                                                    \
    do {                                                                                                     \
        auto left_value = (left);                                                                            \
        const auto right_value = static_cast<decltype(left_value)>(right);                                   \
        if (!(left_value relation right_value)) {                                                            \
            mpitest::fail(fmt::format("{}:{}: not true: {} {} {} ({} against {})", __FILE__, __LINE__,       \
                                      #left, #relation, #right, left_value, right_value));                   \
        }                                                                                                    \
    } while (false)
