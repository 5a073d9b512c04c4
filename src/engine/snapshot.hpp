// What the engine is doing, in plain values, for a tool to show.
#pragma once

#include "ibring/fabric.hpp"

#include <string_view>

namespace ibring {

struct LinkSnapshot {
    Route route;
    std::string_view state; ///< opening, open, draining or closing.
    bool degraded = false;
    bool writes_ring = false;
    bool polls_ring = false;
};

struct PeerSnapshot {
    PeerId id = 0;
    std::string_view state;           ///< A Session::State.
    std::size_t messages_waiting = 0; ///< To leave.
    std::size_t records_unacknowledged = 0;
    std::size_t transfers = 0;
    std::size_t atomics = 0;
    bool holds_messages = false; ///< From the peer, which this rank has not delivered.
    /// On the fabric's clock. Set once the peer has acknowledged nothing for a tick while it is needed.
    std::optional<Time> waiting_since;
    std::vector<LinkSnapshot> links;
};

struct Snapshot {
    Time last_progress{}; ///< When the program was last seen to poll, on the fabric's clock.
    unsigned passes = 0;  ///< Of the program. It wraps.
    std::vector<bool> rails_down;
    std::vector<PeerSnapshot> peers; ///< Those that have a session.
};

} // namespace ibring
