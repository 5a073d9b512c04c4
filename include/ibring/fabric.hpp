// What the protocol needs from verbs, UCX or the simulator. Fabrics move bytes and hold no protocol.
//
// The protocol makes one call at a time. No call blocks on a peer, and none calls back.
#pragma once

#include "ibring/registration.hpp"

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace ibring {

/// Two ranks talk only if this is equal. It covers cards, handshakes, records and handles.
inline constexpr std::uint16_t wire_version = 2;

/// A process: its job in the upper half, its rank in that job in the lower.
using PeerId = std::uint64_t;
/// Names a link within this process. Never 0, never reused.
using LinkId = std::uint32_t;
/// Comes back in a completion.
using WorkId = std::uint64_t;
using Bytes = std::span<const std::byte>;
using Time = std::chrono::nanoseconds;

/// A received datagram starts with this many bytes of the network's own, which its length includes.
inline constexpr std::uint32_t datagram_prefix = 40;

/// Datagrams need no link. They may be lost, and one that finds no receive posted is.
struct DatagramTraits {
    std::uint32_t size = 0; ///< The longest, without the prefix; 0 if the fabric has none.
    std::uint32_t max_inline = 0;
    std::uint32_t send_depth = 0;    ///< For each rail.
    std::uint32_t receive_depth = 0; ///< For each rail.
};

struct Capabilities {
    std::size_t rails = 1;
    std::size_t key_size = 0;
    /// Completions that one rail can hold. The protocol keeps fewer requests than this outstanding.
    std::uint32_t completion_capacity = 0;
    /// A rail's links share one receive queue, and a send that finds it empty waits. Otherwise each link
    /// has its own queue, and such a send breaks the link.
    bool shared_receives = false;
    /// Every rail posts atomics, since any may be the way to a peer's rail 0, which executes them.
    bool atomics = false;
    /// What every rail takes inline. A link takes less if its other end does.
    std::uint32_t max_inline = 0;
    /// A failed link can be replaced.
    bool reconnects = false;
    /// Registering locks pages, so the locked-memory limit applies. False on UCX without an adapter.
    bool pins_pages = true;
    /// What the local target of a read needs.
    Access read_sink_access = Access::local_write;
    DatagramTraits datagrams;
    /// Links that may exist at once, on all rails together, counting those that are being opened.
    std::size_t max_links = SIZE_MAX;
};

/// A pair of ports that can be linked. A peer has at most one link on each.
struct Route {
    Rail local = 0;
    Rail remote = 0;
    std::uint32_t megabits = 1; ///< The slower port's speed.
    /// Worth trying only once another route from or to one of its ports has failed, as when cables cross.
    bool spare = false;
};

/// What the two ends agreed on.
struct LinkTraits {
    /// Equal at both ends, and different for every link that the two processes ever have.
    std::uint64_t name = 0;
    /// Sends and writes up to this length need no registration, and their source is free on return.
    std::uint32_t max_inline = 0;
    std::uint32_t send_depth = 0;   ///< At least 16.
    std::uint32_t max_transfer = 0; ///< Longest read or write.
    /// This end asked for the link. It may be true at both ends.
    bool initiator = false;
    /// The accepting end may post nothing, not even a read, until it has received a send (iWARP).
    bool initiator_speaks_first = false;
    /// The bytes of an incoming write become visible in address order.
    bool places_in_order = false;
    /// A write or send that has completed has reached the peer. False on iWARP.
    bool completes_remotely = true;
    /// The path drops packets of the ports' full size, so the link uses smaller ones.
    bool degraded = false;
};

struct Event {
    enum class Kind {
        connected,      ///< `link` is open, whichever end asked. An older link on the route is stale.
        connect_failed, ///< One attempt on `route` is over, within a few seconds of its start.
        link_failed,    ///< `link` carries nothing more; also the answer to a post that was refused.
        rail_down,      ///< Only `route.local` and `cause` are set.
        rail_up,        ///< Only `route.local` is set.
        memory_wanted,  ///< The kernel refused to pin a link's queues. The attempt is worth repeating.
        link_wanted,    ///< A link could not be made until another is closed.
    };
    Kind kind = Kind::connected;
    PeerId peer = 0;
    Route route;
    LinkId link = 0;
    LinkTraits traits;
    std::string cause;
    /// What the user can do about `cause`. It may be empty.
    std::string remedy;
    /// With `connect_failed`: trying again cannot help.
    bool final = false;
    /// With `connect_failed`: the peer's process exists and its port answers, but the process does not. It
    /// is slow or stopped, not lost.
    bool peer_answers = false;
};

enum class WorkStatus : std::uint8_t {
    ok,
    flushed,     ///< The link had already failed.
    unreachable, ///< The path or the peer went away; another link may work.
    rejected,    ///< A bad key, address or length; it would fail on any link.
};

struct Completion {
    WorkId id;
    LinkId link;
    std::uint32_t length; ///< Of a successful receive.
    WorkStatus status;
    const char* cause; ///< Static text, when the status is not `ok`.
};

/// Local memory for one request. `registration` may be null when the bytes go inline, or there are none.
struct Buffer {
    std::byte* data = nullptr;
    std::uint32_t length = 0;
    const Registration* registration = nullptr;
};

struct Receive {
    Buffer buffer;
    WorkId id;
};

struct Work {
    WorkId id;
    bool signalled;
};

enum class AtomicKind : std::uint8_t { fetch_add, compare_swap };

/// On 8 aligned bytes.
struct AtomicOperands {
    AtomicKind kind = AtomicKind::fetch_add;
    std::uint64_t value = 0;
    std::uint64_t compare = 0;
};

/// Connections. `connect` asks that a link exist on a route: it does nothing while one is open or being
/// made, and crossing requests yield one link. Requests are answered even while the protocol makes no
/// calls, where the fabric can. Without shared receives, the accepting end starts with one empty receive
/// posted, whose id is 0. A link's `connected` event is ready before `poll` reports anything on it.
/// `confirm` says that the peer has opened its end of the named link, whose event is then ready too.
///
/// Order. A link executes its requests in the order posted, except that a write or send may pass an
/// earlier read or atomic, in effect and in completion. Otherwise they complete in the order posted. An
/// unsignalled request is reported only if it fails, and holds its slot until a later one has been polled. A
/// write of no bytes to an empty Target is a probe: it touches no memory, and completes like any other write.
/// Where writes complete locally, the initiator may probe with a read of no bytes from an empty Target.
///
/// Closing. After `close` the device touches no memory for that link, and no event names it. `poll` still
/// returns the receives that the link had taken from a shared queue, finished or not.
template <typename F>
concept Fabric = requires(F fabric, typename F::Link& link, const typename F::Target& target, LinkId id,
                          PeerId peer, Route route, Rail rail, Bytes bytes, Buffer buffer, Work work,
                          std::uint64_t address, std::uint64_t name, AtomicOperands operands,
                          std::span<const Receive> receives, std::span<Completion> completions) {
    { fabric.capabilities() } -> std::convertible_to<Capabilities>;
    { fabric.registrar() } -> std::same_as<Registrar&>;
    { fabric.now() } -> std::same_as<Time>;
    { fabric.own_pinned_bytes() } -> std::same_as<std::size_t>; // Its queues: they grow with the links.
    { fabric.rail_name(rail) } -> std::convertible_to<std::string>;

    // An address is opaque, and comes from a peer: `routes` throws Error if it is malformed. Routes are
    // ordered nearest first, and the peer finds the same pairs. The last call names the peer's port.
    { fabric.address() } -> std::convertible_to<std::vector<std::byte>>;
    { fabric.routes(bytes) } -> std::same_as<std::vector<Route>>;
    { fabric.remote_rail_name(bytes, rail) } -> std::convertible_to<std::string>;

    fabric.connect(peer, bytes, route);
    fabric.confirm(peer, name);
    { fabric.next_event() } -> std::same_as<std::optional<Event>>;
    { fabric.has_events() } -> std::same_as<bool>; // Asked on every pass: a load, no more.
    { fabric.link(id) } -> std::same_as<typename F::Link&>;
    fabric.close(id);

    // A Target is a peer's key made ready for one link, which it does not outlive. It is movable and has
    // an empty default. `mapped` gives the same memory in this address space, or null.
    { fabric.import_key(link, bytes) } -> std::same_as<std::optional<typename F::Target>>;
    { fabric.mapped(target, address) } -> std::same_as<std::byte*>;

    fabric.post_shared_receives(rail, receives);
    fabric.post_receives(link, receives);
    fabric.send(link, buffer, work);
    fabric.write(link, buffer, address, target, work);
    fabric.read(link, buffer, address, target, work);
    fabric.atomic(link, buffer, address, target, operands, work); // The old value lands in `buffer`.
    { fabric.poll(rail, completions) } -> std::same_as<std::size_t>;

    // Datagrams, if Capabilities has them. Their completions name link 0, and a send's comes in order. A send
    // returns false if it has posted nothing.
    fabric.post_datagram_receives(rail, receives);
    { fabric.send_datagram(peer, bytes, route, buffer, work) } -> std::same_as<bool>;

    // After `arm`, the descriptor becomes readable at the next completion or event. The caller polls once
    // more before it sleeps.
    { fabric.wake_descriptor() } -> std::same_as<int>;
    fabric.arm();
};

} // namespace ibring
