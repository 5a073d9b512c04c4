// All that is known about a peer that talks. It outlives any one link.
#pragma once

#include "protocol/card.hpp"
#include "protocol/host.hpp"
#include "protocol/link.hpp"

#include <list>
#include <map>
#include <memory_resource>
#include <vector>

namespace ibring {

/// First in, first out, through the operations' own links.
template <typename T>
class OperationQueue {
public:
    [[nodiscard]] bool empty() const { return first_ == nullptr; }
    [[nodiscard]] T& front() const { return *first_; }

    void push(T& operation) {
        operation.next = nullptr;
        if (empty()) {
            first_ = &operation;
        } else {
            last_->next = &operation;
        }
        last_ = &operation;
    }

    T& pop() {
        T& operation = *first_;
        first_ = static_cast<T*>(operation.next);
        return operation;
    }

private:
    T* first_ = nullptr;
    T* last_ = nullptr;
};

enum class Path : std::uint8_t { ring, queue };

/// A record in ordinary memory: waiting to leave, kept for replay, or arrived early.
struct StoredRecord {
    StoredRecord(wire::Kind its_kind, std::uint8_t its_tag, std::uint64_t number, const Payload& payload,
                 std::pmr::memory_resource* heap)
        : sequence(number), kind(its_kind), tag(its_tag), bytes(payload.size(), heap) {
        payload.copy_to(bytes.data());
    }

    std::uint64_t sequence;
    wire::Kind kind;
    std::uint8_t tag;
    Path path = Path::queue; ///< By which it arrived.
    std::pmr::vector<std::byte> bytes;
};

/// How far this rank has come through a peer's records.
struct Mark {
    std::uint64_t sequence = 0;
    std::uint64_t ring_bytes = 0;
};

struct RouteState {
    Route route;
    bool wanted = false;
    bool connecting = false;
    Time next_attempt{};
    Time pause{};
};

/// From a link's loss until the peer has confirmed that nothing was lost with it.
struct Outage {
    Route route;
    std::string cause;
    bool lost_link = false; ///< False while no link that worked has failed.
    Time began{};
    Time wasted{}; ///< Counts towards the peer time-out.
};

/// One piece of a get or put.
struct Chunk {
    enum class Stage : std::uint8_t { awaiting_grant, keyed, copying_out, awaiting_copy, finished };
    std::uint64_t request = 0;
    std::uint64_t offset = 0;
    std::uint32_t length = 0;
    std::uint32_t copied = 0;
    Stage stage = Stage::keyed;
    Flight flight = Flight::grounded;
    bool replayed = false;
    Rail rail = 0;
    LinkId link = 0;
    Pin local; ///< Empty when the job's pin serves, or none is needed.
    std::optional<RemoteKey> grant;
};

struct TransferJob {
    TransferJob(Transfer& its_transfer, std::pmr::memory_resource* heap)
        : transfer(its_transfer), chunks(heap) {}

    Transfer& transfer;
    Handle handle;
    bool prepared = false;
    Pin local;                ///< The whole local buffer, if it is cached or in a window.
    std::uint64_t opened = 0; ///< Bytes given to chunks.
    std::uint64_t first_chunk_read = 0;
    std::array<std::uint64_t, max_rails> launched{}; ///< Bytes, by local rail.
    Status status = Status::ok;
    std::pmr::list<Chunk> chunks;
};

struct AtomicJob {
    AtomicJob() {} // NOLINT(modernize-use-equals-default): leaves the large handle uninitialised

    Atomic* atomic = nullptr; ///< Null when this rank does it for `client`.
    Peer* client = nullptr;
    std::uint64_t request = 0;
    AtomicOperands operands;
    std::uint64_t address = 0;
    Handle handle;
    Flight flight = Flight::grounded;
    bool by_message = false;
    Lease result;
    Pin window; ///< Keeps a client's target registered.
};

template <Fabric F>
struct Session {
    enum class State : std::uint8_t { alive, left, failed };

    Session(Peer& its_peer, std::uint64_t first_sequence, std::pmr::memory_resource* heap)
        : peer(its_peer), next_sequence(first_sequence), acked(first_sequence), received{first_sequence},
          released(received), reported(received), control(heap), retained(heap), replay(retained.end()),
          early(heap), transfers(heap), atomics(heap), copy_requests(heap) {}

    /// Set while `link` has a ring and nothing is waiting: all that a small send needs to know.
    Link<F>* express = nullptr;
    Peer& peer;

    // Outgoing records: [acked, next_sequence) may need a replay.
    std::uint64_t next_sequence;
    std::uint64_t acked;

    // Incoming records. `released` lags while a callback still reads one; the peer has been told `reported`.
    Mark received;
    Mark released;
    Mark reported;
    std::uint32_t deliveries = 0;
    /// A nested pass took records. The peer may be blocked until it hears that they are released.
    bool ack_deferred = false;

    State state = State::alive;
    bool busy = false;    ///< In the list that every progress pass serves.
    bool watched = false; ///< In the list that every tick visits.

    Link<F>* link = nullptr; ///< Carries our records.
    std::vector<Link<F>*> links;

    OperationQueue<Message> messages;
    bool holding = false; ///< They wait only to leave together.
    std::uint32_t held_bytes = 0;
    std::pmr::list<StoredRecord> control;
    /// Sent but not acknowledged, in order, except for those that a ring's mirror holds.
    std::pmr::list<StoredRecord> retained;
    std::pmr::list<StoredRecord>::iterator replay; ///< The next to be sent again.
    std::pmr::map<std::uint64_t, StoredRecord> early;

    std::pmr::list<TransferJob> transfers;
    std::size_t pinned_chunks = 0;
    std::size_t replayed_chunks = 0;
    std::pmr::list<AtomicJob> atomics;
    std::pmr::list<wire::Range> copy_requests; ///< The peer's; `offset` counts the bytes sent.
    std::size_t open_grants = 0;

    std::optional<PeerCard> card;
    std::vector<RouteState> routes;
    std::optional<Outage> outage;
    /// The peer went while nothing depended on it. The host is told if it ever asks for more.
    std::optional<Outage> unreported_loss;
    std::size_t losses_untold = 0;  ///< link_lost records that have no number yet.
    std::uint64_t losses_told = 0;  ///< One past the last one's number.
    bool announced_leaving = false; ///< The peer did.

    // What the last tick saw.
    std::uint64_t seen_traffic = 0;
    std::optional<std::uint64_t> seen_owing;
    std::uint64_t seen_acked = 0;
    Time last_visit{};
    Time last_probe{};
    Time last_stuck_check{};

    /// The peer has closed its end of every link that this rank lost, so nothing can land late.
    [[nodiscard]] bool losses_confirmed() const { return losses_untold == 0 && acked >= losses_told; }
    [[nodiscard]] bool replaying() const { return replay != retained.end(); }
    [[nodiscard]] bool has_backlog() const { return !messages.empty() || !control.empty() || replaying(); }
    [[nodiscard]] bool has_jobs() const {
        return !transfers.empty() || !atomics.empty() || !copy_requests.empty();
    }

    /// Whether anything would be lost with the peer. Notices about links do not count.
    [[nodiscard]] bool depends_on_peer() const {
        const auto matters = [&](const StoredRecord& record) { return record.kind != wire::Kind::link_lost; };
        const auto in_ring = [&](const Link<F>* l) {
            return l->out && l->out->writer.end_sequence() > acked;
        };
        return !messages.empty() || has_jobs() || open_grants != 0 || std::ranges::any_of(control, matters) ||
               std::ranges::any_of(retained, matters) || std::ranges::any_of(links, in_ring);
    }

    [[nodiscard]] Link<F>* link_on(Route route) const {
        const auto found =
            std::ranges::find_if(links, [&](const Link<F>* l) { return same(l->route, route); });
        return found == links.end() ? nullptr : *found;
    }

    static bool same(Route a, Route b) { return a.local == b.local && a.remote == b.remote; }

    /// Stale and impossible values fall outside the window, and change nothing.
    void note_ack(std::uint64_t gained) {
        if (gained <= next_sequence - acked) {
            acked += gained;
        }
    }
};

} // namespace ibring
