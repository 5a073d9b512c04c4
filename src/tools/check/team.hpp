// One rank of each host, and the messages between them. They travel by MPI over TCP, so that they arrive
// however broken the fabric under test is.
#pragma once

#include "tools/check/messages.hpp"

#include <mpi.h>

#include <chrono>
#include <functional>

namespace ibring::check {

/// Waiting sleeps, and so leaves the CPUs to whoever is measuring.
class Team {
public:
    /// Starts MPI.
    explicit Team(std::chrono::seconds patience);
    Team(const Team&) = delete;
    Team& operator=(const Team&) = delete;

    /// False for a host's further ranks, which only call `finish`.
    [[nodiscard]] bool is_member() const { return members_ != MPI_COMM_NULL; }
    [[nodiscard]] std::size_t size() const { return size_; }
    [[nodiscard]] std::size_t index() const { return index_; }

    /// `chore` is then called all through every wait.
    void while_waiting(std::function<void()> chore) { chore_ = std::move(chore); }

    /// Both throw Error if the other member is silent for longer than the patience.
    void send(std::size_t to, const Message& message);
    Message receive(std::size_t from);
    /// The next order from member 0, which may be busy with others for any length of time.
    std::uint64_t receive_order();
    void send_order(std::size_t to, std::uint64_t order);

    /// Waits for every rank, and ends MPI.
    void finish();

private:
    void await(MPI_Request& request, std::size_t other, bool for_ever = false);

    std::chrono::seconds patience_;
    MPI_Comm members_ = MPI_COMM_NULL;
    std::size_t size_ = 0;
    std::size_t index_ = 0;
    std::function<void()> chore_;
};

} // namespace ibring::check
