// The open devices, and each rail's queues. Both threads use these; only the atomics change.
#pragma once

#include "fabric/verbs/connect/lookups.hpp"
#include "fabric/verbs/connect/message.hpp"
#include "fabric/verbs/discovery/device_queries.hpp"
#include "fabric/verbs/queues/own_memory.hpp"

#include <atomic>
#include <deque>
#include <mutex>

namespace ibring::verbs {

inline Time monotonic_now() {
    return std::chrono::steady_clock::now().time_since_epoch();
}

struct Adapter {
    explicit Adapter(const Device& device);

    std::string name;
    const Settings profile;
    DeviceCapabilities capabilities; ///< Less what the profile disables.
    int numa_node;
    bool relaxed_ordering;
    Context context;
    Domain domain;
    /// Null where the provider has none. A queue pair in `unlocked` takes no lock, so only the protocol's
    /// thread may send on it. Completion queues keep their locks: the service thread destroys queue pairs.
    ThreadDomain thread_domain;
    Domain unlocked;
    std::atomic<bool> dead = false;
    /// Says when a failed queue pair has let go of the shared receive queue.
    std::atomic<bool> reports_last_receive;
};

/// A queue pair, and what it costs.
struct ChargedQueuePair {
    QueuePair queue_pair;
    std::uint32_t send_depth = 0;
    OwnMemory::Charge charge;
};

/// What all of a rank's rails have in common.
struct RailPlan {
    const Settings& settings;
    OwnMemory& memory;
    std::size_t rails;
    bool shared_receives;
    ConnectorChoice connector;
};

class LocalPort {
public:
    LocalPort(Adapter& owner, Port facts, const RailPlan& plan);

    /// What this port can do just now. Throws Error if it is down.
    [[nodiscard]] Terms terms() const;
    [[nodiscard]] bool is_active() const;
    /// For a link. Throws Shortage.
    [[nodiscard]] ChargedQueuePair create_queue_pair(LinkId link) const;
    /// A UD queue pair with as much of the inline size as the device allows. Throws Shortage.
    [[nodiscard]] ChargedQueuePair create_ud_queue_pair(ibv_qp_init_attr& shape) const;
    /// Takes a UD queue pair from RESET to the state in which it sends. Throws Error.
    void start_ud(ibv_qp* queue_pair, std::uint32_t queue_key) const;
    /// Counts a queue in the budget, unless the driver keeps its queues in the kernel.
    [[nodiscard]] OwnMemory::Charge charge_queue(std::size_t bytes) const;
    /// Throws Shortage.
    [[nodiscard]] OwnPages make_pages(std::size_t length, int access) const;
    /// Throws Error if the port no longer has the path's GID.
    [[nodiscard]] ibv_ah_attr address_of(const Path& path) const;
    /// Throws Error if the path leads nowhere. On RoCE, finding that out can take a second.
    [[nodiscard]] AddressHandle make_address_handle(const Path& path, Lookups& lookups) const;
    /// Takes a new queue pair to the state in which it sends. Not for iWARP. Throws Error.
    void connect(ibv_qp* queue_pair, const ibv_ah_attr& address, std::uint16_t pkey_index,
                 std::uint32_t other, const Terms& agreed, std::uint64_t link_name) const;

    [[nodiscard]] bool is_iwarp() const { return port.link_layer == LinkLayer::iwarp; }

    Adapter& adapter;
    const Port port;
    CompletionChannel wakeups; ///< Readable after a completion, if `completions` was armed.
    CompletionQueue completions;
    SharedQueue receives; ///< Null when each link has its own.
    /// With rdma_cm: what peers write and read to prove a path, before they have any other key of ours.
    std::optional<OwnPages> proof_page;
    std::uint32_t completion_capacity; ///< For the protocol's requests.
    std::uint32_t max_inline;
    bool extended_posts = false;
    /// Counts the times that the port's GIDs may have moved to other indices.
    std::atomic<std::uint32_t> address_changes = 0;
    /// Keeps a queue pair's number from being reused before its last completions have been taken.
    mutable std::mutex numbering;

private:
    void make_completion_queue(const RailPlan& plan);
    void make_shared_queue(std::size_t depth);
    [[nodiscard]] ibv_qp_init_attr queue_pair_shape() const;
    [[nodiscard]] Shortage refusal(int error, const ibv_qp_cap& shape) const;
    [[nodiscard]] std::uint8_t gid_index(const Path& path) const;

    OwnMemory& memory_;
    std::uint32_t send_depth_;
    std::uint32_t own_receives_; ///< Of each link.
    OwnMemory::Charge completions_charge_;
    OwnMemory::Charge receives_charge_;
};

/// Members are in order of dependence.
struct Hardware {
    /// Throws Error.
    explicit Hardware(const Discovery& discovery);

    const Settings settings; ///< What holds for the whole rank. Each adapter has its own profile too.
    OwnMemory memory;
    std::deque<Adapter> adapters;
    std::deque<LocalPort> rails;
    std::size_t max_links;
    std::size_t address_handles; ///< This rank's share of the devices', for each rail.
};

} // namespace ibring::verbs
