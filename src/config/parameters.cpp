#include "config/parameters.hpp"

#include "config/parameter_syntax.hpp"
#include "ibring/registration.hpp"

#include <ranges>

namespace ibring {
namespace {

constexpr std::uint64_t gib = 1024 * mib;

std::vector<Parameter> make_table() {
    using namespace syntax;
    using S = Settings;
    const std::string ports = "a comma-separated list of devices, ports, interfaces or subnets";
    // clang-format off
    return {
        {"fabric", 1, choice(&S::fabric, {"auto", "verbs", "ucx"}),
         "What carries the traffic. auto takes verbs when a port is active, and otherwise UCX, but only if the btl parameter names ibring"},
        {"if_include", 1, text(&S::if_include, ports),
         "Use only those of these ports that the host has, such as mlx5_0:1,rxe0 or eth2 or 10.1.0.0/16"},
        {"if_exclude", 1, text(&S::if_exclude, ports),
         "Use every port but these"},
        {"max_rails", 2, count(&S::max_rails, {1, max_rails}, "ports"),
         "Most ports that a rank uses; the nearest come first"},
        {"device_file", 3, text(&S::device_file, "a path"),
         "A site's own device table, which overrides the built-in one"},
        {"exclusivity", 7, count(&S::exclusivity, {0, 1U << 20}),
         "Rank among the BTLs that reach a peer; tcp has 100 and shared memory 65536"},

        {"connector", 3, choice(&S::connector, {"auto", "ud", "rdmacm"}),
         "How verbs links are opened. auto takes the UD handshake where the port can, and otherwise rdma_cm"},
        {"gid_index", 3, index_or_auto(&S::gid_index, 255),
         "The entry of the GID table to use. auto chooses by type and by the peer's subnet"},
        {"pkey", 3, count(&S::pkey, {0, 0xffff}),
         "The InfiniBand partition key, such as 0x8001. 0 takes the first of which the port is a full member"},
        {"service_level", 3, count(&S::service_level, {0, 15}),
         "The InfiniBand service level, or the Ethernet priority on RoCE"},
        {"traffic_class", 3, count(&S::traffic_class, {0, 255}),
         "The traffic class of routed packets; on RoCE v2, four times the DSCP plus the ECN bits"},
        {"mtu", 4, power_of_two(&S::mtu, {256, 4096}),
         "Largest path MTU. 0 takes the port's; a link uses the smaller of its two ends'"},
        {"max_inline", 5, bytes(&S::max_inline, {0, 4096}),
         "Most data to ask a queue pair to take inline; the device may grant less"},
        {"read_depth", 5, count(&S::read_depth, {1, 255}, "requests"),
         "Most reads and atomics that a link has on the wire; the devices may allow fewer"},
        {"max_transfer", 6, bytes(&S::max_transfer, {.least = 4 * kib, .most = 2 * gib, .or_zero = true}),
         "Longest single read or write. 0 takes the device's largest message"},
        {"ack_timeout", 5, count(&S::ack_timeout, {1, 31}),
         "The device sends a packet again after 4.096 microseconds times 2 to this power"},
        {"retry_count", 5, count(&S::retry_count, {0, 7}),
         "Times that the device sends a packet again before the link fails"},
        {"peer_timeout", 2, count(&S::peer_timeout, {1, 86400}, "seconds"),
         "How long to try to reach a peer to which no link works, before giving it up"},
        {"max_links", 4, count(&S::max_links, {.least = 2, .most = 1U << 20, .or_zero = true}, "links"),
         "Most links that a rank has at once on verbs. 0 takes its share of the device's queue pairs, from 4 to 256"},
        {"quirks", 8, flags(&S::quirks, {{"ignores_inline", &Quirks::ignores_inline}, {"endless_retries", &Quirks::endless_retries}, {"no_last_wqe_event", &Quirks::no_last_wqe_event}, {"kernel_queues", &Quirks::kernel_queues}, {"needs_large_cq", &Quirks::needs_large_cq}, {"full_read_queue_stalls", &Quirks::full_read_queue_stalls}, {"short_reads_fault", &Quirks::short_reads_fault}}),
         "A device's oddities to work around. The device table sets this for the devices that it knows"},
        {"link_threshold", 5, count(&S::link_threshold, {0, 1U << 30}, "datagrams"),
         "Datagrams that a rank sends to a peer before it connects. 0 connects at the first"},
        {"progress_thread", 4, boolean(&S::progress_thread),
         "Whether a thread goes on with transfers, backlogs, atomics and failover while the program is outside MPI"},
        {"direct_sends", 6, boolean(&S::direct_sends),
         "Whether a short send skips Open MPI's ob1, on the releases that ibring knows, when the program has one thread"},

        {"send_depth", 5, count(&S::send_depth, {16, 32768}, "requests"),
         "Size of each link's send queue. Once the queues take a quarter of a locked-memory limit, further links get 16"},
        {"signal_interval", 6, count(&S::signal_interval, {1, 32768}, "requests"),
         "Small messages ask for one completion in this many; it is lowered to suit the send queue"},
        {"cq_size", 5, count(&S::cq_size, {2 + cq_room_for_sends, 1U << 22}, "completions"),
         "Size of each rail's completion queue: at least receive_buffers_max + 64. It is lowered to fit a sixteenth of a locked-memory limit"},
        {"receive_window", 5, count(&S::receive_window, {1, 256}, "messages"),
         "Messages that one link may have waiting in its peer's receive queue"},
        {"receive_buffers_min", 5, count(&S::receive_buffers_min, {2, 1U << 20}, "buffers"),
         "Receive buffers that each rail starts with"},
        {"receive_buffers_max", 4, count(&S::receive_buffers_max, {2, 1U << 20}, "buffers"),
         "Receive buffers that each rail's shared queue may grow to"},
        {"send_buffers_min", 5, count(&S::send_buffers_min, {1, 1U << 20}, "buffers"),
         "Pinned send buffers that each list starts with"},
        {"send_buffers_max", 4, count(&S::send_buffers_max, {1, 1U << 20}, "buffers"),
         "Pinned send buffers that each list may grow to"},

        {"eager_limit", 4, bytes(&S::eager_limit, {256, mib}),
         "Longest message sent without waiting for its receiver, Open MPI's header included. Every rank must have the same"},
        {"ring_size", 4, bytes(&S::ring_size, {kib, 4 * mib, 64}),
         "Size of a busy peer's ring"},
        {"max_rings", 4, count(&S::max_rings, {0, 1024}, "rings"),
         "Most rings that a rank polls. 0 sends everything to the receive queue"},
        {"ring_threshold", 5, count(&S::ring_threshold, {0, 1U << 30}, "messages"),
         "Messages that a peer must send to earn a ring"},
        {"burst_limit", 4, bytes(&S::burst_limit, {0, gib}),
         "A buffer up to this size that is not in the cache is copied, if that is quicker than registering it; a longer one is pinned and read. It also bounds the messages whose start is sent unasked"},

        {"rendezvous", 6, choice(&S::rendezvous, {"read", "write"}),
         "Whether the receiver reads a large message, or the sender writes it"},
        {"chunk_size", 4, bytes(&S::chunk_size, {4 * kib, gib}),
         "How much of a large message is pinned and moved at a time; at most a sixteenth of the pinned limit"},
        {"pipeline_depth", 4, count(&S::pipeline_depth, {1, 64}, "chunks"),
         "Most chunks of one transfer that each side has pinned"},

        {"pinned_limit", 2, bytes(&S::pinned_limit, {0, gib << 20}),
         "Most memory that a rank pins. 0 allows its share of the host and what other ranks leave, up to the locked-memory limit"},
        {"host_sharing", 4, boolean(&S::host_sharing),
         "Whether a host's ranks share a pool of chunks for their free lists, and one pin account"},
        {"host_pinned_limit", 2, bytes(&S::host_pinned_limit, {0, gib << 20}),
         "Most memory that a job's ranks on one host pin together. 0 allows half of the host's memory"},
        {"host_pool_min", 5, bytes(&S::host_pool_min, {0, gib << 20}),
         "Idle chunks that the host's pool keeps instead of returning them to the kernel"},
        {"host_pool_max", 5, bytes(&S::host_pool_max, {0, gib << 20}),
         "Most of /dev/shm that the host's pool takes. 0 allows 16m for each rank, up to an eighth of the free space"},
        {"cache", 3, choice(&S::cache, {"auto", "hooks", "off"}),
         "When registrations are kept for reuse. auto keeps those whose pages the kernel watches; hooks trusts Open MPI's memory hooks alone, which miss raw system calls"},
        {"cache_bytes", 4, bytes(&S::cache_bytes, {0, gib << 20}),
         "Most memory that the registration cache keeps pinned. 0 allows three quarters of the pinned limit"},
        {"cache_entries", 4, count(&S::cache_entries, {0, 1U << 24}, "registrations"),
         "Most entries in the registration cache"},
        {"relaxed_ordering", 4, boolean_or_auto(&S::relaxed_ordering),
         "Let PCIe reorder the device's writes to memory that is read only after a completion. auto does so on AMD processors"},

        {"stats", 1, boolean(&S::stats),
         "After teardown, each rank prints its counters on one line of standard error"},
        {"verbose", 2, count(&S::verbose, {0, 100}),
         "What to print: 1 adds devices and connections, 2 transfers, 3 every record's header"},
        {"disable", 8, flags(&S::disable, {{"ud", &Disabled::ud}, {"srq", &Disabled::srq}, {"inline", &Disabled::inline_data}, {"atomics", &Disabled::atomics}, {"in_order", &Disabled::in_order}, {"liveness", &Disabled::liveness}}),
         "Device capabilities to leave unused, as if the card lacked them"},
    };
    // clang-format on
}

/// `lower + gap <= upper`.
struct Ordering {
    std::string_view lower_name;
    std::size_t Settings::* lower;
    std::string_view upper_name;
    std::size_t Settings::* upper;
    std::size_t gap = 0;

    [[nodiscard]] bool holds(const Settings& settings) const {
        return settings.*lower + gap <= settings.*upper;
    }
};

// Chained orderings stand lowest first.
constexpr std::array<Ordering, 4> orderings{{
    {"send_buffers_min", &Settings::send_buffers_min, "send_buffers_max", &Settings::send_buffers_max},
    {"receive_buffers_min", &Settings::receive_buffers_min, "receive_buffers_max",
     &Settings::receive_buffers_max},
    {"receive_buffers_min", &Settings::receive_buffers_min, "cq_size", &Settings::cq_size, cq_room_for_sends},
    {"receive_buffers_max", &Settings::receive_buffers_max, "cq_size", &Settings::cq_size, cq_room_for_sends},
}};

} // namespace

std::span<const Parameter> parameters() {
    static const std::vector<Parameter> table = make_table();
    return table;
}

const Parameter* find_parameter(std::string_view name) {
    const auto found = std::ranges::find(parameters(), lower_case(name), &Parameter::name);
    return found == parameters().end() ? nullptr : &*found;
}

std::string_view nearest_parameter(std::string_view misspelt) {
    std::vector<std::string_view> names(parameters().size());
    std::ranges::transform(parameters(), names.begin(), &Parameter::name);
    return nearest_name(misspelt, names);
}

void set_parameter(Settings& settings, std::string_view name, std::string_view text) {
    const Parameter* parameter = find_parameter(name);
    if (parameter == nullptr) {
        throw Error("", fmt::format("there is no parameter btl_ibring_{}", name),
                    fmt::format("check the spelling; the nearest is btl_ibring_{}", nearest_parameter(name)));
    }
    const Parameter::Syntax& syntax = parameter->syntax;
    if (!syntax.parse(settings, bare_value(text))) {
        throw Error("", fmt::format("'{}' is not a valid value of btl_ibring_{}", text, parameter->name),
                    fmt::format("give {}{}", syntax.accepted,
                                syntax.unit.empty() ? "" : fmt::format(" ({})", syntax.unit)));
    }
}

void reconcile(Settings& settings, const ParameterNames& given) {
    // Lower first, from the top of a chain; then raise what a given lower bound still exceeds.
    for (const Ordering& order : std::views::reverse(orderings)) {
        if (!order.holds(settings) && !given.contains(order.lower_name)) {
            settings.*order.lower = settings.*order.upper - order.gap;
        }
    }
    for (const Ordering& order : orderings) {
        if (!order.holds(settings) && !given.contains(order.upper_name)) {
            settings.*order.upper = settings.*order.lower + order.gap;
        }
    }
}

void validate(const Settings& settings) {
    if (!settings.if_include.empty() && !settings.if_exclude.empty()) {
        throw Error("", "btl_ibring_if_include and btl_ibring_if_exclude are both set",
                    "set only one of them");
    }
    if (settings.connector == ConnectorChoice::ud && settings.disable.ud) {
        throw Error("", "btl_ibring_connector is ud, but btl_ibring_disable lists ud", "unset one of them");
    }
    for (const Ordering& order : orderings) {
        if (!order.holds(settings)) {
            throw Error(
                "",
                fmt::format("btl_ibring_{} ({}) is too small for btl_ibring_{} ({})", order.upper_name,
                            settings.*order.upper, order.lower_name, settings.*order.lower),
                fmt::format("raise the first to {}, or lower the second", settings.*order.lower + order.gap));
        }
    }
}

} // namespace ibring
