// Keeps Open MPI and the transport agreed on which peers are dead, whichever learns of it first.
#pragma once

#include "mca/opal.hpp"
#include "protocol/host.hpp"

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <unordered_set>
#include <vector>

namespace ibring::mca {

class Module;

/// Unless it says otherwise, a function is called with the module's lock held, and may let go of it.
class PeerFailures {
public:
    explicit PeerFailures(Module& module) : module_(module) {}

    /// Listens for the runtime's news of deaths, if the job is one that survives them.
    void start_listening();

    /// Names the one function that hears of each death after Open MPI has. It is called without the lock.
    /// Only for start-up and teardown.
    void observe(std::function<void(PeerId)> observer) { observer_ = std::move(observer); }

    /// The transport has given the peer up. Returns only if the job survives that.
    void found(Peer& peer, const Error& error);

    /// Thread-safe, and cheap enough for every pass.
    [[nodiscard]] bool has_news() const { return has_news_.load(std::memory_order_relaxed); }
    /// Has the transport abandon the peers that the runtime declared dead.
    void act_on_news();

    /// True once Open MPI has been told of the peer's death.
    [[nodiscard]] bool is_dead(const Peer& peer) const { return dead_.contains(peer.id); }

    /// Calls Open MPI's error handler, which seldom returns. Null blames this process. Without the lock.
    void tell_open_mpi(opal_proc_t* culprit) const;

private:
    void declare_dead(PeerId peer);

    Module& module_;
    bool survivable_ = false;
    std::unordered_set<PeerId> dead_;
    std::function<void(PeerId)> observer_;

    std::mutex news_mutex_;
    std::vector<PeerId> news_;
    std::atomic<bool> has_news_ = false;
    std::shared_ptr<void> listener_; ///< Last, so that it stops first.
};

} // namespace ibring::mca
