// The timed traffic between two ranks.
#pragma once

#include "tools/bench/payload.hpp"
#include "tools/bench/plan.hpp"

#include <mpi.h>

#include <chrono>
#include <memory>

namespace ibring::bench {

/// Rank i of the first half is paired with rank i of the second: block placement puts them on two hosts.
struct Pair {
    int rank;
    int ranks;

    [[nodiscard]] bool leads() const { return rank < ranks / 2; }
    [[nodiscard]] int partner() const { return (rank + ranks / 2) % ranks; }
};

/// One case's buffers and rounds. All ranks make, run and destroy their exchanges together.
class Exchange {
public:
    virtual ~Exchange() = default;

    /// Runs a round for each element, and stores its seconds there. Throws Error at a wrong byte.
    virtual void run(std::span<double> rounds) = 0;
};

std::unique_ptr<Exchange> make_message_exchange(const Case& what, Pair pair, bool verify);
std::unique_ptr<Exchange> make_window_exchange(const Case& what, Pair pair, bool verify);

class Stopwatch {
public:
    /// The seconds since the last lap, or the start.
    double lap() {
        const Clock::time_point start = last_;
        last_ = Clock::now();
        return std::chrono::duration<double>(last_ - start).count();
    }

private:
    using Clock = std::chrono::steady_clock;
    Clock::time_point last_ = Clock::now();
};

/// Gives each message of one exchange its own contents, and checks those that arrive.
class Verifier {
public:
    Verifier(const Case& what, Pair pair);

    void before_send(std::span<std::byte> message) { fill(message, sent_++); }
    /// `ahead` messages will arrive before this one.
    void before_receive(std::span<std::byte> message, std::size_t ahead = 0) const {
        spoil(message, received_ + ahead);
    }
    /// Throws Error.
    void after_receive(std::span<const std::byte> message);

private:
    Case case_;
    Pair pair_;
    std::uint64_t sent_;     ///< The next outgoing message's serial.
    std::uint64_t received_; ///< The serial of the next one to check.
};

/// Ends the job with this cause.
[[noreturn]] void report_corruption(const Case& what, const std::string& cause);

/// Makes callgrind write one dump for each of some 8-byte MPI_Send calls on rank 0, and one for each MPI_Wait
/// for a reply that has already landed. Throws Error when built without Valgrind's header.
void mark_instructions(Pair pair);

} // namespace ibring::bench
