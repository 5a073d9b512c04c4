// How the ranks of a host come to hold one file that has no name.
//
// A name in /dev/shm would outlive a job that is killed. A socket in the abstract namespace ends with its
// process, and passes a descriptor across pid, mount and user namespaces.
#pragma once

#include "common/owned.hpp"

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <thread>

namespace ibring {

/// The first process to ask for a name makes the file, and hands it to the next `seats - 1` of its user's.
/// Each gets a number of its own, its seat.
class Rendezvous {
public:
    using File = std::unique_ptr<OwnedDescriptor>;

    /// Throws Error, and lets through what `make_file` throws. `patience` bounds the wait for an answer.
    Rendezvous(const std::string& name, std::uint32_t seats, const std::function<File()>& make_file,
               std::chrono::milliseconds patience);
    Rendezvous(const Rendezvous&) = delete;
    Rendezvous& operator=(const Rendezvous&) = delete;
    ~Rendezvous();

    [[nodiscard]] int file() const { return file_->get(); }
    [[nodiscard]] std::uint32_t seat() const { return seat_; }

private:
    bool receive_seat(int connection, std::chrono::steady_clock::time_point deadline);
    void start_serving(File listener, std::uint32_t seats);
    /// On its own thread, which ends with the last seat.
    void serve(int listener, std::uint32_t seats) const;

    File file_;
    std::uint32_t seat_ = 0;
    File stop_;
    std::thread server_;
};

} // namespace ibring
