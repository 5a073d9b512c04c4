// A window of any kind, under any kind of synchronisation.
#pragma once

#include "support/harness.hpp"
#include "support/pattern.hpp"

#include <functional>
#include <vector>

namespace mpitest {

enum class Kind { created, allocated, dynamic };
enum class Sync { fence, start_and_post, exclusive_lock, shared_lock, lock_all };

/// Zeroed memory on every rank of `comm`, addressed in bytes.
class Window {
public:
    Window(Kind kind, std::size_t size, MPI_Comm comm = MPI_COMM_WORLD);
    Window(const Window&) = delete;
    Window& operator=(const Window&) = delete;
    ~Window();

    operator MPI_Win() const { return window_; }
    [[nodiscard]] Bytes bytes() const { return bytes_; }
    [[nodiscard]] std::int64_t* words() const { return reinterpret_cast<std::int64_t*>(bytes_.data()); }
    [[nodiscard]] MPI_Aint at(int target, MPI_Aint offset = 0) const { return bases_[target] + offset; }

    // In a window of the whole job, with this rank's partner.

    /// Every rank works on its partner. On return the results are in place at both ends.
    void epoch(Sync sync, const std::function<void()>& operations) const;
    void put(Bytes bytes, MPI_Aint offset) const;
    void get(Bytes bytes, MPI_Aint offset) const;

private:
    void with_partner_alone(const std::function<void()>& operations) const;

    Kind kind_;
    MPI_Comm comm_;
    Buffer own_;
    Bytes bytes_;
    std::vector<MPI_Aint> bases_;
    MPI_Win window_ = MPI_WIN_NULL;
};

} // namespace mpitest
