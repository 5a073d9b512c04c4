// The timed traffic between two ranks.
#pragma once

#include "tools/bench/payload.hpp"
#include "tools/bench/plan.hpp"

#include <mpi.h>

#include <vector>

namespace ibring::bench {

/// Rank i of the first half is paired with rank i of the second: block placement puts them on two hosts.
struct Pair {
    int rank;
    int ranks;

    [[nodiscard]] bool leads() const { return rank < ranks / 2; }
    [[nodiscard]] int partner() const { return (rank + ranks / 2) % ranks; }
};

/// One case's buffers and rounds. A round is a round trip, or a window and its acknowledgement.
class Exchange {
public:
    Exchange(const Case& what, Pair pair, bool verify);

    [[nodiscard]] std::size_t messages_per_round() const;

    /// Runs a round for each element, and stores its seconds there. Throws Error at a wrong byte.
    void run(std::span<double> rounds);

private:
    void ping_pong(std::span<double> rounds);
    void stream_window();
    std::byte* to_send(std::size_t slot);
    std::byte* to_receive(std::size_t slot);
    void check(std::size_t slot);
    [[nodiscard]] std::span<std::byte> message(const Mapping& buffers, std::size_t slot) const;

    Case case_;
    Pair pair_;
    bool verify_;
    int count_;
    std::size_t stride_;
    Mapping outgoing_;
    Mapping incoming_;
    std::vector<MPI_Request> requests_;
    std::uint64_t sent_;     ///< The next outgoing message's serial.
    std::uint64_t received_; ///< The serial of the next one to check.
};

/// Makes callgrind write one dump for each of some 8-byte MPI_Send calls on rank 0, and one for each MPI_Wait
/// for a reply that has already landed. Throws Error when built without Valgrind's header.
void mark_instructions(Pair pair);

} // namespace ibring::bench
