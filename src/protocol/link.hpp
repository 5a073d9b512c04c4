// One connection to a peer, on one route, and everything that lives and dies with it.
#pragma once

#include "ibring/fabric.hpp"
#include "memory/pin.hpp"
#include "protocol/mailbox.hpp"
#include "protocol/ring.hpp"
#include "protocol/send_queue.hpp"

#include <optional>
#include <string>
#include <vector>

namespace ibring {

template <Fabric F>
struct Session;

/// The peer's ring, as its writer sees it.
template <Fabric F>
struct OutRing {
    RingWriter writer;
    Pin mirror; ///< Empty when the ring is mapped: records then need no request.
    const Registration* registration = nullptr;
    typename F::Target target;
    std::uint64_t address = 0;
    RingWriter::Run unposted;
    std::uint64_t seen_end = 0; ///< `writer.end_sequence()` at the last tick.
    Time last_used{};
};

struct InRing {
    RingReader reader;
    Pin memory;
    wire::RingOffer offer;
    std::uint64_t seen_received = 0; ///< The session's `received.sequence` at the last tick.
    double rate = 0;                 ///< Records a second, lately.
    bool recalled = false;
    /// The last record's header. Its credits are only looked at when a sender needs them.
    wire::Header latest{};
    std::uint64_t latest_noted = 0; ///< `reader.end_sequence()` when they last were.
};

/// What a link still has to tell the peer, in the order that it must be said.
enum Chore : unsigned {
    send_greeting = 1,
    send_hello = 2,
    offer_ring = 4,
    recall_ring = 8,
    return_ring = 16,
    send_report = 32,
};

/// Why a link must go.
struct LinkFault {
    std::string cause;
    std::string remedy; ///< Set when another link would fare no better.
    bool only_flushed = false;
};

template <Fabric F>
struct Link {
    Session<F>& session;
    SendQueue<F> queue;
    Mailbox mailbox;
    LinkId id;
    Route route;
    LinkTraits traits;
    Time opened;

    bool closed = false;
    std::optional<LinkFault> fault;
    unsigned chores = 0;
    bool heard = false; ///< Something has arrived, so the peer's receive queue is ready.
    bool hello_sent = false;
    bool hello_deferred = false; ///< It may be sent, and will be when a record needs it.

    // Credits for the peer's receive queue. The window is 0 until the peer has stated it.
    std::uint32_t window = 0;
    std::uint64_t credits_spent = 0;
    std::uint64_t credits_returned = 0;

    // Credits for ours.
    std::uint32_t own_window = 0;
    std::uint64_t reposted = 0;
    std::uint64_t reposted_reported = 0;
    std::vector<Lease> own_receives;

    std::optional<wire::Hello> peer_hello;
    typename F::Target peer_mailbox{};

    std::optional<OutRing<F>> out;
    std::optional<OutRing<F>> returning; ///< Waits for its ring_return to be posted.
    std::optional<InRing> in;
    /// Ring bytes to free before a report. A blocked writer has filled over half of the ring, so it gets one.
    std::uint64_t report_after = 0;

    // The peer's bid for a ring: messages through the queue, since when, and how many it takes.
    std::uint64_t bid = 0;
    Time bid_since{};
    std::uint64_t ring_price = 0;

    std::uint64_t transfer_bytes = 0; ///< Reads and writes in flight.

    // How long, in probe periods, the oldest request has been waiting.
    std::uint64_t seen_retired = 0;
    std::uint64_t periods_stuck = 0;

    /// The session's `next_sequence`, and `credits_spent`, when teardown last probed the link.
    std::optional<std::pair<std::uint64_t, std::uint64_t>> probed_after;
    bool said_goodbye = false;

    [[nodiscard]] bool carries_records() const { return hello_sent && window != 0; }
    [[nodiscard]] bool may_post() const {
        return traits.initiator || !traits.initiator_speaks_first || heard;
    }
    [[nodiscard]] bool has_credit(Urgency urgency) const {
        return credits_spent - credits_returned <
               window + (urgency == Urgency::data ? 0 : wire::control_credits);
    }

    /// Posts a request whose completion proves that the peer's adapter is there, and has all before it.
    void probe() {
        if (traits.completes_remotely) {
            queue.probe();
            return;
        }
        // Until the peer has sent a key, the read is of no bytes.
        Buffer into = mailbox.scratch();
        into.length = peer_hello ? into.length : 0;
        queue.read(into, peer_hello ? peer_hello->mailbox : 0, peer_mailbox);
    }

    /// Takes in the acknowledgement and the credits that a record carried.
    void note(const wire::Header& header) {
        session.note_ack(header.ack - static_cast<std::uint32_t>(session.acked));
        note_credits(header.credits - static_cast<std::uint32_t>(credits_returned));
    }

    /// Stale and impossible values fall outside the window, and change nothing.
    void note_credits(std::uint64_t gained) {
        if (gained <= credits_spent - credits_returned) {
            credits_returned += gained;
        }
    }
};

} // namespace ibring
