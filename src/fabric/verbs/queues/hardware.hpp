// The open devices, and each rail's queues. Both threads use these; only the atomics change.
#pragma once

#include "fabric/verbs/connect/message.hpp"
#include "fabric/verbs/discovery/device_queries.hpp"

#include <atomic>
#include <deque>
#include <mutex>

namespace ibring::verbs {

struct Adapter {
    Adapter(const Device& device, const Settings& settings);

    std::string name;
    DeviceCapabilities capabilities; ///< Less what the settings disable.
    int numa_node;
    std::uint8_t retry_count;
    Context context;
    Domain domain;
    /// Null where the provider has none. A queue pair in `unlocked` takes no lock, so only the protocol's
    /// thread may send on it. Completion queues keep their locks: the service thread destroys queue pairs.
    ThreadDomain thread_domain;
    Domain unlocked;
    std::atomic<bool> dead = false;
    /// Says when a failed queue pair has let go of the shared receive queue.
    std::atomic<bool> reports_last_receive;
    std::uint32_t least_cq_size;
};

class LocalPort {
public:
    LocalPort(Adapter& owner, Port facts, const Settings& settings, bool shared_receives);

    /// What this port can do just now. Throws Error if it is down.
    [[nodiscard]] Terms terms() const;
    [[nodiscard]] bool is_active() const;
    /// Throws Error.
    [[nodiscard]] QueuePair create_queue_pair(LinkId link) const;
    /// Throws Error if the port no longer has the path's GID.
    [[nodiscard]] ibv_ah_attr address_of(const Path& path) const;
    /// Takes a new queue pair to the state in which it sends. Not for iWARP. Throws Error.
    void connect(ibv_qp* queue_pair, const ibv_ah_attr& address, std::uint16_t pkey_index,
                 std::uint32_t other, const Terms& agreed, std::uint64_t link_name) const;

    [[nodiscard]] bool is_iwarp() const { return port.link_layer == LinkLayer::iwarp; }

    Adapter& adapter;
    const Port port;
    CompletionChannel wakeups; ///< Readable after a completion, if `completions` was armed.
    CompletionQueue completions;
    SharedQueue receives; ///< Null when each link has its own.
    std::uint32_t completion_capacity;
    std::uint32_t send_depth;
    std::uint32_t max_inline;
    bool extended_posts = false;
    /// Keeps a queue pair's number from being reused before its last completions have been taken.
    mutable std::mutex numbering;

private:
    [[nodiscard]] ibv_qp_init_attr queue_pair_shape() const;
    [[nodiscard]] std::uint8_t gid_index(const Path& path) const;

    const Settings& settings_;
};

/// Members are in order of dependence.
struct Hardware {
    /// Throws Error.
    Hardware(const Discovery& discovery, Settings chosen);

    const Settings settings;
    std::deque<Adapter> adapters;
    std::deque<LocalPort> rails;
};

} // namespace ibring::verbs
