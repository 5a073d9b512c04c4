// Every tunable, with its default. Each is the MCA parameter btl_ibring_NAME; src/config/parameters.cpp
// gives the help, unit and range.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

namespace ibring {

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = 1024 * kib;

enum class FabricChoice { automatic, verbs, ucx };
enum class ConnectorChoice { automatic, ud, rdmacm };
enum class CacheMode { automatic, hooks, off };
enum class RendezvousMode { read, write };

/// Device capabilities to leave unused, as if the card lacked them.
struct Disabled {
    bool ud = false;
    bool srq = false;
    bool inline_data = false;
    bool atomics = false;
    bool in_order = false;
    bool liveness = false; ///< The TCP socket by which peers tell a stopped rank from a lost one.
};

/// Ways in which a device differs from what verbs promises. docs/device-table.md explains each.
struct Quirks {
    bool ignores_inline = false;
    bool endless_retries = false;
    bool no_last_wqe_event = false;
    bool kernel_queues = false;
    bool needs_large_cq = false;
    bool full_read_queue_stalls = false;
    bool short_reads_fault = false;
};

struct Settings {
    // Selection
    FabricChoice fabric = FabricChoice::automatic;
    std::string if_include;
    std::string if_exclude;
    std::size_t max_rails = 4;
    std::string device_file;
    std::size_t exclusivity = 1024;

    // Connections
    ConnectorChoice connector = ConnectorChoice::automatic;
    int gid_index = -1;   ///< -1 chooses.
    std::size_t pkey = 0; ///< 0 takes the first partition of which the port is a full member.
    std::size_t service_level = 0;
    std::size_t traffic_class = 0;
    std::size_t mtu = 0; ///< 0 takes the port's.
    std::size_t max_inline = 256;
    std::size_t read_depth = 16;
    std::size_t max_transfer = 0; ///< 0 takes the device's largest message.
    std::size_t ack_timeout = 16;
    std::size_t retry_count = 7;
    std::size_t peer_timeout = 30; ///< Seconds without any link before a peer is given up.
    std::size_t max_links = 0;     ///< 0 derives it from the devices' queue pairs and the ranks on the host.
    Quirks quirks;
    std::size_t link_threshold = 16; ///< Datagrams that earn a link.
    bool progress_thread = true;
    bool direct_sends = true;

    // Queues
    std::size_t send_depth = 128;
    std::size_t signal_interval = 64;
    std::size_t cq_size = 8191;
    std::size_t receive_window = 16; ///< Messages that one link may have in the receive queue.
    std::size_t receive_buffers_min = 16;
    std::size_t receive_buffers_max = 896; ///< Leaves room for sends in a completion queue of 1,024.
    std::size_t send_buffers_min = 4;
    std::size_t send_buffers_max = 64;

    // Small and medium messages
    std::size_t eager_limit = 28 * kib; ///< Open MPI's header included.
    std::size_t ring_size = 64 * kib;
    std::size_t max_rings = 32;
    std::size_t ring_threshold = 16;   ///< Messages that earn a ring.
    std::size_t burst_limit = 2 * mib; ///< Buffers up to this size may be copied instead of registered.

    // Large messages
    RendezvousMode rendezvous = RendezvousMode::read;
    std::size_t chunk_size = 512 * kib;
    std::size_t pipeline_depth = 6;

    // Memory
    std::size_t pinned_limit = 0; ///< 0 derives it from RLIMIT_MEMLOCK and this rank's share of the host.
    bool host_sharing = true;
    std::size_t host_pinned_limit = 0; ///< 0 allows half of the host's memory.
    std::size_t host_pool_min = 4 * mib;
    std::size_t host_pool_max = 0; ///< 0 derives it from the ranks and the room in /dev/shm.
    CacheMode cache = CacheMode::automatic;
    std::size_t cache_bytes = 0; ///< 0 allows three quarters of the pinned limit.
    std::size_t cache_entries = 1024;
    std::optional<bool> relaxed_ordering; ///< No value goes by the host's CPU.

    // Seeing inside
    bool stats = false;
    std::size_t verbose = 0;
    Disabled disable;
};

} // namespace ibring
