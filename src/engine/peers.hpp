// The table of peers. One that has never talked is an entry and no more; one that has gone quiet keeps a few
// numbers; only one that is talking has a session.
#pragma once

#include "protocol/rma/atomics.hpp"

#include <memory_resource>
#include <unordered_map>

namespace ibring {

/// What is left of an ActivePeer that has gone quiet.
struct QuietPeer {
    Dormant session;
    std::uint64_t latest_push = 0; ///< See PushInbox.
};

/// A session, with the transfers and atomics that run on it.
struct ActivePeer final : Session, ListHook<ActivePeer> {
    ActivePeer(SessionServices& sessions, RmaServices& rma, Peer& peer, const QuietPeer& from)
        : Session(sessions, peer, from.session), reader(*this), transfers(rma, *this, from.latest_push),
          atomics(rma, *this) {}

    static ActivePeer& of(Scheduler::Entry& session) { return static_cast<ActivePeer&>(session); }

    Offers::Reader reader;
    Transfers transfers;
    Atomics atomics;
    std::optional<Time> saying_goodbye_since; ///< Teardown's.
};

class Peers {
public:
    /// Every stream starts at `first_sequence`.
    Peers(SessionServices& sessions, RmaServices& rma, std::uint64_t first_sequence)
        : sessions_(sessions), rma_(rma), first_sequence_(first_sequence) {}
    ~Peers();
    Peers(const Peers&) = delete;
    Peers& operator=(const Peers&) = delete;

    /// Adds the peer if it is new.
    Peer& operator[](PeerId id) { return table_.try_emplace(id, id).first->second; }
    [[nodiscard]] Peer* find(PeerId id);

    ActivePeer& activate(Peer& peer) {
        return peer.session() != nullptr ? ActivePeer::of(*peer.session()) : wake(peer);
    }
    void put_to_sleep(ActivePeer& active);
    IntrusiveList<ActivePeer>& active() { return active_; }
    [[nodiscard]] const IntrusiveList<ActivePeer>& active() const { return active_; }

    /// Sessions that are made from now on take part in teardown too.
    void begin_leaving();

private:
    struct Entry : Peer {
        using Peer::Peer;
        QuietPeer* quiet = nullptr;
    };

    ActivePeer& wake(Peer& peer);

    SessionServices& sessions_;
    RmaServices& rma_;
    std::uint64_t first_sequence_;
    bool leaving_ = false;
    /// Long chunks keep a silent peer to its node and its bucket; short ones waste half as much again.
    std::pmr::unsynchronized_pool_resource heap_{
        {.max_blocks_per_chunk = 1024, .largest_required_pool_block = 64}};
    std::pmr::unordered_map<PeerId, Entry> table_{&heap_};
    IntrusiveList<ActivePeer> active_; ///< Owns them.
};

} // namespace ibring
