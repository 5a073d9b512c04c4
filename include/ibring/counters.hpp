// What a rank counts. Each entry is a word of the btl_ibring_stats line and the MPI_T variable
// btl_ibring_NAME. Only the thread that is inside the engine changes them.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace ibring {

// X(name, kind, help)
#define IBRING_COUNTERS(X)                                                                                   \
    X(ring_sends, count, "Messages sent through a ring")                                                     \
    X(queue_sends, count, "Messages sent to a receive queue")                                                \
    X(ring_receives, count, "Messages taken from a ring")                                                    \
    X(queue_receives, count, "Messages taken from a receive queue")                                          \
    X(direct_sends, count, "Messages that left without passing through ob1")                                 \
    X(waited_sends, count, "Messages that waited for a connection, credits or a buffer")                     \
    X(datagram_sends, count, "Those of queue_sends that went as datagrams")                                  \
    X(datagrams_resent, count, "Datagrams sent again because no acknowledgement came")                       \
    X(credit_updates, count, "Credit updates that had no message to ride on")                                \
    X(rings_granted, count, "Rings given to peers")                                                          \
    X(rings_recalled, count, "Rings asked back from quiet peers")                                            \
    X(gets, count, "Transfers that read a peer's memory")                                                    \
    X(puts, count, "Transfers that wrote a peer's memory")                                                   \
    X(atomics, count, "Atomic operations given to the device")                                               \
    X(message_atomics, count, "Atomic operations sent to the target's CPU")                                  \
    X(pipeline_chunks, count, "Chunks that this rank pinned for one transfer and then released")             \
    X(pushes, count, "Large messages whose start was copied to the peer unasked")                            \
    X(copied_chunks, count, "Chunks that their owner copied through records")                                \
    X(staged_chunks, count, "Chunks that this rank read or wrote through a staging buffer")                  \
    X(rail0_bytes, count, "Bytes that this rank's gets and puts moved on rail 0")                            \
    X(rail1_bytes, count, "Bytes that this rank's gets and puts moved on rail 1")                            \
    X(rail2_bytes, count, "Bytes that this rank's gets and puts moved on rail 2")                            \
    X(rail3_bytes, count, "Bytes that this rank's gets and puts moved on rail 3")                            \
    X(work_requests, count, "Requests posted to send queues, each with one doorbell")                        \
    X(completions, count, "Completions polled, of sends and of receives")                                    \
    X(connections, count, "Links opened")                                                                    \
    X(links, level, "Links that are open")                                                                   \
    X(links_peak, peak, "Most links ever open at once")                                                      \
    X(links_closed, count, "Links closed to make room for others")                                           \
    X(sessions, level, "Peers that have talked lately, or have a link")                                      \
    X(link_failures, count, "Links lost")                                                                    \
    X(replayed_records, count, "Records sent again after a link was lost")                                   \
    X(replayed_chunks, count, "Chunks moved again after a link was lost")                                    \
    X(duplicate_records, count, "Replayed records that had already arrived")                                 \
    X(peer_failures, count, "Peers given up")                                                                \
    X(thread_takeovers, count, "Times that the progress thread took over from the program")                  \
    X(thread_requests, count, "Those of work_requests that the progress thread posted")                      \
    X(registrations, count, "Memory registrations")                                                          \
    X(deregistrations, count, "Memory deregistrations")                                                      \
    X(cache_hits, count, "Buffers found in the registration cache")                                          \
    X(cache_misses, count, "Buffers not found in the registration cache")                                    \
    X(cache_evictions, count, "Cache entries dropped to make room")                                          \
    X(cache_invalidations, count, "Cache entries dropped because their pages changed")                       \
    X(cache_entries, level, "Registrations in the cache")                                                    \
    X(pinned_bytes, level, "Bytes pinned, as the kernel charges them")                                       \
    X(pinned_peak, peak, "Most bytes ever pinned at once")                                                   \
    X(host_ranks, peak, "Ranks that share a pool and a pin account with this one, itself included")          \
    X(host_pinned_peak, peak, "Most bytes that those ranks ever pinned at once")                             \
    X(host_pin_refusals, count, "Times that the host had less to spare than this rank asked for")            \
    X(pool_chunks_asked, count, "Times that a free list asked the host's pool for a chunk")                  \
    X(pool_chunks_granted, count, "Chunks that the pool gave; the other requests got private memory")        \
    X(pool_chunks_passed, count, "Those of pool_chunks_granted that another rank had used last")             \
    X(pool_chunks_returned, count, "Chunks that this rank handed back to the pool")                          \
    X(pool_peak, peak, "Most bytes in the pool, in use or idle, when this rank added to it")                 \
    X(fragments_out, level, "Free-list items in use")                                                        \
    X(fragments_peak, peak, "Most free-list items ever in use at once")                                      \
    X(list_chunks_asked, count, "Times that a free list tried to grow")                                      \
    X(list_chunks_granted, count, "Times that a free list grew")

struct Counters {
#define IBRING_FIELD(name, kind, help) std::uint64_t name = 0;
    IBRING_COUNTERS(IBRING_FIELD)
#undef IBRING_FIELD
};

enum class CounterKind { count, level, peak };

struct CounterInfo {
    std::string_view name;
    CounterKind kind;
    std::string_view help;
    std::uint64_t Counters::* field;
};

inline constexpr std::array counter_table = {
#define IBRING_ROW(name, kind, help) CounterInfo{#name, CounterKind::kind, help, &Counters::name},
    IBRING_COUNTERS(IBRING_ROW)
#undef IBRING_ROW
};

} // namespace ibring
