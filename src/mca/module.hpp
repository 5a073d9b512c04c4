// The BTL module: Open MPI's function table, joined to an engine on some fabric.
#pragma once

#include "engine/progress_thread.hpp"
#include "mca/job.hpp"
#include "mca/peer_failures.hpp"
#include "mca/pool.hpp"
#include "mca/rdma/handles.hpp"
#include "mca/requests.hpp"
#include "mca/status/status_desk.hpp"
#include "mca/user_memory.hpp"
#include "mca/watched_memory.hpp"

#include <atomic>

namespace ibring::mca {

/// That of a session's first message, when a handle follows it.
inline constexpr std::size_t longest_ob1_header = 88;

class Module final : public Btl, public Host {
public:
    /// `fabric_setup` is the fabric's words for the stats line. Throws Error.
    Module(const Job& this_job, std::unique_ptr<AnyFabric> fabric, std::string_view fabric_setup);
    Module(const Module&) = delete;
    Module& operator=(const Module&) = delete;

    static Module& of(Btl* btl) { return static_cast<Module&>(*btl); }

    /// Keeps other threads, the progress thread among them, out of the engine and out of the pools below.
    Gate::Entered lock() { return Gate::Entered(gate); }

    // The caller holds `lock()` for these two.
    Engine& engine() { return engine_; }
    PinnedMemory& memory() { return memory_; }

    /// Runs Open MPI's code from one of the engine's callbacks, without the lock.
    template <typename Call>
    void outside(Call call) {
        const Gate::Outside unlocked(gate);
        call();
    }

    /// Delivers what has been sent and says goodbye. Only destruction may follow.
    void leave();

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

    std::optional<std::vector<std::byte>> card_of(PeerId peer) override;
    std::string describe(PeerId peer) override;
    void peer_failed(Peer& peer, const Error& error) override { failures.found(peer, error); }
    void report_deaths() override {
        if (failures.has_news()) {
            failures.act_on_news();
        }
    }

    const Job& job;
    Gate gate;
    Pool<Descriptor> descriptors;
    Pool<TransferRequest> transfers;
    Pool<AtomicRequest> atomics;
    Handles handles;
    PeerFailures failures{*this};
    mca_btl_base_module_error_cb_fn_t error_callback = nullptr;
    /// Says that a message which had to wait must get no callback. May be null.
    bool (*is_given_up)(const Descriptor&) = nullptr;

    /// For the component's btl_progress.
    mca_btl_base_component_progress_fn_t progress_function = nullptr;
    /// The key=value words that the stats line has besides the counters.
    std::string setup;

private:
    /// Throws Error if Open MPI's messages would have no room for a handle.
    void set_handle_size(std::size_t size);
    Endpoint* reach(const opal_proc_t& process);
    static int add_procs(Btl* btl, std::size_t count, opal_proc_t** processes, Endpoint** endpoints,
                         opal_bitmap_t* reachable) noexcept;

    UserMemory user_memory_{*this};
    std::atomic_flag incompatible_peer_reported_;
    std::unique_ptr<AnyFabric> fabric_;
    WatchedMemory memory_;
    Engine engine_;
    std::optional<StatusDesk> status_;
    std::optional<ProgressThread> thread_;
};

/// Ends the job when no module can do so. The error has been reported.
[[noreturn]] void end_job() noexcept;

} // namespace ibring::mca
