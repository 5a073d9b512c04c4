// Runs of messages whose lengths and bytes both ends derive from one seed.
#pragma once

#include "support/pattern.hpp"

#include <vector>

namespace mpitest {

struct Stream {
    Seed seed = 0;
    int messages = 0;
    std::size_t largest = 0;
    int tag = 0;
    MPI_Comm comm = MPI_COMM_WORLD;

    [[nodiscard]] Seed seed_at(int sender, int index) const { return seed_of(seed, sender, index); }
    [[nodiscard]] std::size_t size_at(int sender, int index) const {
        return mixed_size(seed_at(sender, index), largest);
    }
    /// Receives and checks what a Flood on rank `from` sends.
    void drain(int from) const;
};

/// Starts every send of a stream at once, and waits for them when destroyed.
class Flood {
public:
    Flood(const Stream& stream, int to);
    Flood(Flood&&) noexcept = default;
    ~Flood();

    /// Leaves the sends to finish unobserved. The object must then outlive MPI.
    void let_go();

private:
    Buffer buffer_;
    std::vector<MPI_Request> requests_;
};

/// Small messages to and fro with one peer: a few dozen earn both ends a ring.
void ping_pong(int round_trips, int peer);

/// Small messages among all ranks, until each writes to every other's ring. No number of them would ensure
/// that, since datagrams carry them while the links open.
void earn_rings();

/// Long messages between partners, until every rank has moved more bytes on rail 0 or 1. No number of them
/// would ensure that, since another rail carries them while the link opens.
void use_rail(std::size_t rail);

/// Makes progress until the start of a long message has landed in `bytes`, which must have held zeros.
void wait_for_first_bytes(Bytes bytes, MPI_Request& request);

} // namespace mpitest
