// The boundary between the protocol and its host: Open MPI, or a test.
//
// The engine calls its host only from the host's own calls, never from the progress thread, and calls
// `Receiver::deliver`, `Operation::done`, `Host::peer_failed` and `Host::report_deaths` only from `progress`,
// or the first of them from `progress_for`. They may call back into it, `progress` included, and other
// threads may enter it while they run.
#pragma once

#include "ibring/error.hpp"
#include "ibring/fabric.hpp"

#include <boost/intrusive/slist.hpp>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace ibring {

class Session;

/// Another process, or this one. It lives as long as the engine.
class Peer {
public:
    explicit Peer(PeerId its_id) : id(its_id) {}

    /// Null unless the peer talks.
    [[nodiscard]] Session* session() const { return session_; }

    const PeerId id;

private:
    friend Session; // Which enters itself for as long as it lives.
    Session* session_ = nullptr;
};

enum class Status : std::uint8_t {
    ok,
    peer_failed, ///< `Host::peer_failed` has been called, or the peer has left.
    refused,     ///< The range is not one that the peer offered. `Log::warn` has the details.
    unknown,     ///< A device's atomic whose only link failed: it may or may not have happened.
};

/// Owned by the host, and left alone from the call that takes it until `done`.
struct Operation {
    void (*done)(Operation&, Status) = nullptr;
    boost::intrusive::slist_member_hook<boost::intrusive::link_mode<boost::intrusive::normal_link>> hook;
    Status status = Status::ok; ///< The engine's own, like the hook.
};

/// First in, first out.
using OperationQueue = boost::intrusive::slist<
    Operation, boost::intrusive::member_hook<Operation, decltype(Operation::hook), &Operation::hook>,
    boost::intrusive::cache_last<true>, boost::intrusive::constant_time_size<false>>;

/// Queues an operation for its `done`.
inline void finish(OperationQueue& finished, Operation& operation, Status status) {
    operation.status = status;
    finished.push_back(operation);
}

/// Arrives as one run of bytes, the parts joined: at most `Settings::eager_limit` of them.
struct Message : Operation {
    std::uint8_t tag = 0;
    std::array<Bytes, 2> parts;
};

/// The part of a Region that travels to peers: its first `Engine::handle_size()` bytes.
struct Handle {
    std::uint64_t offer; ///< Names the region at its owner.
    std::uint64_t base;  ///< Its first address there.
    std::uint64_t length;
    std::uint64_t pinned_length; ///< How much of it, from `base`, the key reaches.
    std::uint64_t pushed_length; ///< How much of it, from `base`, its owner sends unasked.
    RemoteKey key;
};

enum class RegionUse : std::uint8_t {
    source,     ///< A peer will read it, and its bytes are final. Cached, copied, or pinned by chunks.
    put_target, ///< A peer will write it. Pinned at once if possible.
    window,     ///< Any peer may read, write or update it. Pinned at once if possible.
};

/// Memory offered to peers. The local side of a transfer needs none.
struct Region {
    Handle handle;
};

/// The transport copies what it needs from `handle` during the call; it need not be aligned.
struct Transfer : Operation {
    enum class Direction : std::uint8_t { get, put };
    Direction direction = Direction::get;
    std::byte* local = nullptr;
    std::uint64_t remote = 0;
    std::uint64_t length = 0;
    const void* handle = nullptr;
    const Region* local_region = nullptr; ///< Optional: a window that holds `local`.
};

struct Atomic : Operation {
    AtomicOperands operands;
    std::uint64_t remote = 0;
    const void* handle = nullptr;
    std::uint64_t result = 0; ///< The old value, once `done` reports `ok`.
};

/// A plain function, because every message meets it. The payload is valid during the call, and aligned to 8.
struct Receiver {
    void (*deliver)(void* context, Peer& from, std::uint8_t tag, Bytes payload) = nullptr;
    void* context = nullptr;

    void operator()(Peer& from, std::uint8_t tag, Bytes payload) const {
        deliver(context, from, tag, payload);
    }
};

class Host {
public:
    virtual ~Host() = default;

    /// What the peer's `Engine::card()` returned. Must not call into the transport.
    virtual std::optional<std::vector<std::byte>> card_of(PeerId peer) = 0;
    /// For messages: "rank 3 on node17". Must not call into the transport.
    virtual std::string describe(PeerId peer) = 0;
    /// Called once for a peer, before its operations end with `Status::peer_failed`.
    virtual void peer_failed(Peer& peer, const Error& error) = 0;
    /// Called on every few passes, for the host to `abandon` the peers that it has learnt to be dead.
    virtual void report_deaths() {}
};

} // namespace ibring
