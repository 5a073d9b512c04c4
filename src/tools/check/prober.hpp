// Drives the verbs fabric one path at a time. A job would stripe over its rails and route around a bad one,
// and so hide just what a check is looking for.
#pragma once

#include "fabric/verbs/fabric.hpp"
#include "memory/pinned_memory.hpp"
#include "tools/check/messages.hpp"

namespace ibring::check {

class Prober {
public:
    /// An open link, and the memory at its far end. A failure on it throws Error.
    struct Path {
        verbs::Link& link;
        verbs::VerbsFabric::Target target;
        std::uint64_t memory = 0;
        std::uint32_t length = 0; ///< Of one long transfer.
    };

    /// Leaves in `discovery` the rails that started. Each measurement takes about `duration`. Throws Error.
    Prober(verbs::Discovery& discovery, PeerId self, Time duration);

    [[nodiscard]] Card card() const;
    [[nodiscard]] verbs::VerbsFabric& fabric() { return *fabric_; }

    /// Keeps the fabric moving while a peer measures.
    void serve();

    /// Opens a link, unless the peer has.
    Path reach(PeerId peer, const Card& card, Route route);
    void close_links();

    /// Writes patterns and reads them back, in single bytes, in full packets and at length.
    void check_bytes(const Path& path);

    // Whatever else runs on a host only ever slows a measurement, so each gives the best of its samples.
    double read_round_trip_us(const Path& path);
    double write_round_trip_us(const Path& path, std::uint32_t length, bool goes_inline);
    /// Follows `check_bytes`, and checks its last pattern again.
    double read_gbits(const Path& path);

private:
    enum class Direction { read, write };

    /// `count` requests for the same bytes, one behind the other.
    Time transfer(const Path& path, Direction direction, std::uint32_t length, std::size_t count = 1);
    Time best_of(const Path& path, Direction direction, std::uint32_t length, std::size_t count);
    void take_events();

    std::unique_ptr<verbs::VerbsFabric> fabric_;
    Counters counters_;
    PinnedMemory pinned_;
    std::uint32_t half_; ///< The first half of the memory is ours to use, and the second the peer's.
    AnonymousPages memory_;
    Pin pin_;
    Time duration_;
    std::vector<Event> links_;    ///< The `connected` events of those that are open.
    std::vector<Event> failures_; ///< Of attempts to connect.
    WorkId last_work_ = 0;
    std::uint64_t patterns_;
};

inline Bytes bytes_of(const std::vector<std::uint8_t>& octets) {
    return std::as_bytes(std::span(octets));
}

} // namespace ibring::check
