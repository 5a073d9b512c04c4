// What kind of network is simulated, how fast it is and how badly it behaves.
#pragma once

#include "sim/fabric/clock.hpp"

#include <string_view>
#include <vector>

namespace ibring::sim {

struct Device {
    std::string_view name = "infiniband";
    std::size_t key_size = 16;
    std::uint32_t max_inline = 256;
    std::uint32_t max_transfer = 1U << 30;
    bool shared_receives = true;
    bool atomics = true;
    bool places_in_order = true;
    /// The initiator speaks first, a read's sink needs remote write, and writes complete before they land.
    bool iwarp = false;
    /// A write or send completes without waiting for earlier reads, as on siw.
    bool completions_pass_reads = false;
    /// One end's failure or closing is reported to the other, as rdma_cm does.
    bool reports_disconnects = false;
    /// Peers map the memory that the fabric allocates, links are never replaced, a process answers
    /// handshakes only while it polls, and a send completes even if it finds no receive.
    bool shared_memory = false;
    /// Closing a link removes its send completions from the queue.
    bool purges_completions = true;
    std::uint32_t datagram_size = 1024; ///< 0 for none.
    std::size_t max_links = SIZE_MAX;
};

inline constexpr Device infiniband{};
inline constexpr Device roce{.name = "roce", .places_in_order = false, .purges_completions = false};
inline constexpr Device iwarp{.name = "iwarp",
                              .max_inline = 80,
                              .shared_receives = false,
                              .atomics = false,
                              .places_in_order = false,
                              .iwarp = true,
                              .completions_pass_reads = true,
                              .reports_disconnects = true,
                              .purges_completions = false,
                              .datagram_size = 0};
inline constexpr Device shared_memory{.name = "shared-memory",
                                      .key_size = max_key_size,
                                      .atomics = false,
                                      .places_in_order = false,
                                      .reports_disconnects = true,
                                      .shared_memory = true,
                                      .datagram_size = 0};
/// As with the rdma_cm connector: every message needs a link.
inline constexpr Device roce_without_datagrams{
    .name = "roce", .places_in_order = false, .purges_completions = false, .datagram_size = 0};

struct Port {
    std::uint8_t subnet = 0;
    std::uint32_t megabits = 100'000;
};

struct Timing {
    Time latency = 1us;
    Time call = 50ns; ///< CPU time to post or poll.
    Time registration = 2us;
    /// The speeds at which a CPU pins and unpins memory.
    std::uint32_t pin_megabits = 400'000;
    std::uint32_t unpin_megabits = 1'600'000;
    Time retry_timeout = 500ms; ///< Until a request that is not acknowledged fails its link.
};

/// All zero is a network with no surprises.
struct Mischief {
    Time jitter{};          ///< The usual extra delay of each step.
    Time hiccup{};          ///< The rare one.
    bool fragments = false; ///< A request's bytes land piece by piece.
    /// Processes see no time pass, so no timer can make up for a lost wake-up.
    bool stopped_clocks = false;
    /// As on siw: what a link's initiator sends this early is noticed only when more follows later.
    Time deaf_after_accept{};
    std::uint32_t lost_handshakes = 0;      ///< One in this many.
    std::uint32_t failed_registrations = 0; ///< One in this many.
    std::uint32_t lost_datagrams = 0; ///< One in this many; as many are repeated, and as many long delayed.
};

struct Model {
    Device device;
    Timing timing;
    Mischief mischief;
};

constexpr Time time_for(std::uint64_t bytes, std::uint32_t megabits) {
    return Time(bytes * 8000 / megabits);
}

} // namespace ibring::sim
