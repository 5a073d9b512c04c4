// What a workaround for osc/rdma is told about windows. window_hook.cpp does the telling.
#pragma once

#include "mca/opal.hpp"

#include <mpi.h>

#include <compare>
#include <memory>
#include <span>
#include <vector>

namespace ibring::mca {

class Module;

/// Of Open MPI.
struct Release {
    int major = 0;
    int minor = 0;
    int patch = 0;

    auto operator<=>(const Release&) const = default;
};

/// A rank of a window. On each host the lowest rank, the leader, registers one block for all of the host's
/// ranks: the state, which holds osc/rdma's tables and locks.
struct WindowMember {
    PeerId peer = 0;
    int leader = 0;
    int rank_on_host = 0;
    std::uint64_t state_offer = 0; ///< A leader's: the name of the state in its Handle.
};

struct NewWindow {
    MPI_Win window = MPI_WIN_NULL;
    MPI_Comm comm = MPI_COMM_NULL;
    int flavor = 0;
    /// By rank. Empty on every rank, unless the window spans hosts and runs on ibring.
    std::vector<WindowMember> members;
    std::span<std::byte> state; ///< This rank's, if it is a leader and there are `members`.
};

/// Threads may create and free different windows at once.
class WindowRepair {
public:
    virtual ~WindowRepair() = default;

    /// Before the program sees the window. Collective, if it has members. Returns an MPI error code.
    virtual int created(const NewWindow& window) = 0;
    virtual void freeing(MPI_Win /*window*/) {}
};

// Each is null for a release that does not need it.
std::unique_ptr<WindowRepair> repair_rank_table(Release release);
std::unique_ptr<WindowRepair> repair_dynamic_lock(Release release, Module& module);
std::unique_ptr<WindowRepair> repair_accumulate(Release release);
std::unique_ptr<WindowRepair> repair_own_swap(Release release);

} // namespace ibring::mca
