// The BTL module: what is the same on every fabric. fabric_module.hpp adds the small messages' path.
#pragma once

#include "mca/job.hpp"
#include "mca/peer_failures.hpp"
#include "mca/pool.hpp"
#include "mca/rdma/handles.hpp"
#include "mca/requests.hpp"
#include "mca/user_memory.hpp"
#include "memory/pinned_memory.hpp"
#include "protocol/threading.hpp"

#include <atomic>
#include <mutex>

namespace ibring::mca {

class Module : public Btl, public Host {
public:
    explicit Module(const Job& this_job);
    Module(const Module&) = delete;
    Module& operator=(const Module&) = delete;

    static Module& of(Btl* btl) { return static_cast<Module&>(*btl); }

    // The transport's calls that can afford to be virtual. The caller holds `lock()`.
    [[nodiscard]] virtual std::vector<std::byte> card() const = 0;
    virtual Peer* add_peer(PeerId peer, Bytes card) = 0;
    virtual Peer* find_peer(PeerId peer) = 0;
    virtual void abandon(Peer& peer) = 0;
    virtual Region* offer(void* base, std::size_t length, RegionUse use, const Peer* to) = 0;
    virtual void withdraw(Region* region) = 0;
    virtual void start(Peer& peer, Transfer& transfer) = 0;
    virtual void start(Peer& peer, Atomic& atomic) = 0;
    virtual PinnedMemory& memory() = 0;

    /// Delivers what has been sent and says goodbye. Only destruction may follow.
    virtual void leave() = 0;

    /// Holds the transport's lock if the job is threaded.
    [[nodiscard]] std::unique_lock<std::mutex> lock() {
        return threaded_ ? std::unique_lock(mutex) : std::unique_lock<std::mutex>();
    }

    /// Runs Open MPI's code from one of the transport's callbacks, without the lock.
    template <typename Call>
    void outside(Call call) {
        if (threaded_) {
            const MultiThreaded::Leave unlocked(mutex);
            call();
        } else {
            call();
        }
    }

    /// Wraps every entry from Open MPI, which no exception may reach.
    template <typename Call>
    [[gnu::always_inline]] auto guarded(Call call) noexcept {
        try {
            return call();
        } catch (const std::exception& exception) {
            fail(exception);
        }
    }

    /// Reports the error and ends the job. The caller does not hold the lock.
    [[noreturn]] void fail(const std::exception& exception) noexcept;

    std::optional<std::vector<std::byte>> card_of(PeerId peer) final;
    std::string describe(PeerId peer) final;
    void peer_failed(Peer& peer, const Error& error) final { failures.found(peer, error); }

    const Job& job;
    std::mutex mutex;
    Pool<Descriptor> descriptors;
    Pool<TransferRequest> transfers;
    Pool<AtomicRequest> atomics;
    Handles handles;
    PeerFailures failures{*this};
    mca_btl_base_module_error_cb_fn_t error_callback = nullptr;

    /// For the component's btl_progress.
    mca_btl_base_component_progress_fn_t progress_function = nullptr;
    /// The key=value words that the stats line has besides the counters.
    std::string setup;

protected:
    /// Throws Error if Open MPI's messages would have no room for a handle.
    void set_handle_size(std::size_t size);
    /// Ends the job over a message that nothing in this process receives. The caller holds the lock.
    [[noreturn]] void refuse_tag(const Peer& from, std::uint8_t tag);

private:
    Endpoint* reach(const opal_proc_t& process);
    static int add_procs(Btl* btl, std::size_t count, opal_proc_t** processes, Endpoint** endpoints,
                         opal_bitmap_t* reachable) noexcept;

    const bool threaded_;
    UserMemory user_memory_{*this};
    std::atomic_flag incompatible_peer_reported_;
};

/// Ends the job when no module can do so. The error has been reported.
[[noreturn]] void end_job() noexcept;

} // namespace ibring::mca
