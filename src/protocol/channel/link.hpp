// One connection to a peer, on one route, and everything that lives and dies with it.
//
// link.cpp has its life and its records, link_rings.cpp its rings, and link_rdma.cpp its reads, writes and
// atomics. docs/architecture.md draws its states.
#pragma once

#include "protocol/channel/credits.hpp"
#include "protocol/channel/mailbox.hpp"
#include "protocol/channel/ring_ends.hpp"
#include "protocol/channel/send_queue.hpp"

#include <functional>

namespace ibring {

/// Why a link must go.
struct LinkFault {
    enum class Kind : std::uint8_t {
        flushed, ///< Only a consequence; the real cause may still be reported.
        path,    ///< Another link may work.
        final,   ///< Another link would fare no better.
    };
    Kind kind = Kind::path;
    std::string cause;
    std::string remedy;

    static LinkFault of(const Completion& completion);
};

/// What came by mailbox or rode on a ring's record.
struct LinkNews {
    std::optional<Acks> acks;
    std::optional<std::uint32_t> released;
    bool credits = false;
    bool peer_is_leaving = false;
};

class Link final : public Channel, public ListHook<Link> {
public:
    enum class State : std::uint8_t {
        opening, ///< Our hello has not left, or the peer has not stated its window.
        open,
        draining, ///< It takes no new work, and says `close` once its transfers are over.
        closing,  ///< It has said `close`. A failure from now on loses nothing.
        closed,
    };
    using KeepRecord = std::function<void(std::uint64_t sequence, const RecordView&)>;

    Link(Context& context, RailPools& pools, RingTable& rings, Peer& peer, const Event& opened,
         Lease mailbox);
    ~Link() override;
    Link(const Link&) = delete;
    Link& operator=(const Link&) = delete;

    [[nodiscard]] Peer& peer() const { return peer_; }
    [[nodiscard]] LinkId id() const { return id_; }
    [[nodiscard]] Route route() const { return route_; }
    [[nodiscard]] const LinkTraits& traits() const { return traits_; }
    [[nodiscard]] Time opened() const { return opened_; }
    [[nodiscard]] State state() const { return state_; }
    [[nodiscard]] RailPools& pools() const { return pools_; }
    [[nodiscard]] const SendQueue& queue() const { return queue_; }
    [[nodiscard]] const SendCredits& send_credits() const { return send_credits_; }
    [[nodiscard]] const ReceiveCredits& receive_credits() const { return receive_credits_; }
    [[nodiscard]] const Mailbox& mailbox() const { return mailbox_; }
    [[nodiscard]] const std::optional<wire::Hello>& peer_hello() const { return peer_hello_; }
    [[nodiscard]] const std::optional<LinkFault>& fault() const { return fault_; }
    [[nodiscard]] bool has_heard() const { return heard_; }

    /// On iWARP the accepting end must stay silent until the other has spoken.
    [[nodiscard]] bool may_post() const {
        return traits_.initiator || !traits_.initiator_speaks_first || heard_;
    }
    [[nodiscard]] bool takes_transfers() const { return state_ <= State::open && may_post(); }

    // Opening.

    /// Sets the link's own window, and fills its receive queue if it has one. False if no window fits.
    bool provide_receives();
    /// `peer_window` is given if the peer is known to have a shared receive queue.
    void introduce(std::optional<std::uint32_t> peer_window);
    /// False if the record is malformed.
    bool take_hello(Bytes payload);

    // Records.

    [[nodiscard]] std::size_t longest_payload() const override;
    Blocked send(const Outgoing& record, const Acks& acks, SentCopy& copy) override;
    /// Sends what the link owes the peer about itself. `told` is set if `acks` went with any of it.
    Blocked speak(const Acks& acks, bool& told);
    [[nodiscard]] bool has_something_to_say() const { return owed_ != 0 || state_ == State::draining; }
    void owe_report() { owed_ |= owes_report; }
    [[nodiscard]] bool owes_a_report() const { return (owed_ & owes_report) != 0; }

    /// An empty message, which takes no credit, and only uses up a receive. Left out if there is no room.
    void send_filler();

    void note_arrival();
    bool note_credits(std::uint32_t total) { return send_credits_.note_returned(total); }
    /// An arrival's buffer is free again. `own` is that buffer if it is from this link's own queue.
    void return_credit(Fragment* own);
    LinkNews take_news();
    /// Whether `take_news` would find a report.
    [[nodiscard]] bool has_report() const { return mailbox_.has_changed(); }

    // Rings.

    /// Whether it has a ring that `send_express` can write.
    [[nodiscard]] bool has_express_ring() const {
        return out_ && (out_->registration == nullptr || traits_.max_inline >= RingLayout::line);
    }
    /// The whole of a short send to a busy peer, when no completion is due.
    [[nodiscard]] bool has_express_room() const {
        return !out_->writer.full() && (queue_.has_plain_room() || out_->registration == nullptr);
    }
    [[gnu::always_inline]] void send_express(const wire::Header& header, std::uint64_t sequence,
                                             const Payload& payload) {
        assert(state_ == State::open && out_->unposted.length == 0 && has_express_room());
        OutRing& ring = *out_;
        const auto run = ring.writer.append<true>(header, sequence, payload);
        if (ring.registration != nullptr) {
            fabric_.write_line(wire_, ring.source_of(run).data, ring.address + run.offset, ring.target,
                               queue_.claim_plain());
        }
    }

    [[nodiscard]] std::size_t longest_ring_payload() const override;
    Blocked append_to_ring(const Outgoing& record, std::uint32_t released) override;
    void flush_ring() override;
    void reclaim_ring(std::uint64_t released);
    [[nodiscard]] const OutRing* out_ring() const { return out_ ? &*out_ : nullptr; }
    [[nodiscard]] InRing* in_ring() const { return in_.get(); }

    void grant_ring(Pin memory, std::uint32_t size);
    void recall_ring();
    [[nodiscard]] bool has_recalled_ring() const { return ring_recalled_; }
    /// Stops polling. Passes the records that had landed to `keep`, and returns the ring, which a callback
    /// may still be reading.
    std::unique_ptr<InRing> dismantle_in_ring(std::uint64_t next_expected, const KeepRecord& keep);

    /// An offer is malformed while the last one is unanswered or in use.
    [[nodiscard]] bool expects_ring_offer() const { return !out_ && (owed_ & owes_ring_return) == 0; }
    void accept_ring(OutRing ring);
    void decline_ring() { owed_ |= owes_ring_return; }
    /// The ring goes on working until the session, which must keep its records, calls `return_ring`.
    void wish_ring_returned() { ring_unwanted_ = out_.has_value(); }
    [[nodiscard]] bool is_ring_unwanted() const { return ring_unwanted_; }
    /// Passes the records from `landed` on to `keep`.
    void return_ring(std::uint64_t landed, const KeepRecord& keep);

    // Reads, writes and atomics. `room_for_transfer` must have allowed each.

    /// Empty, with the link at fault, if the key cannot be used.
    std::optional<RemoteTarget> import_key(Bytes key);
    Blocked room_for_transfer() const { return queue_.room_for_transfer(); }
    [[nodiscard]] std::uint64_t transfer_bytes() const { return queue_.transfer_bytes() + unproven_bytes_; }
    [[nodiscard]] std::uint64_t transfers_posted() const { return transfers_posted_; }
    void get(Buffer into, std::uint64_t address, RemoteTarget target, RdmaRequest& request);
    /// With `needs_proof`, the request ends only when a read behind it has shown that its bytes landed.
    void put(Buffer bytes, std::uint64_t address, RemoteTarget target, RdmaRequest& request,
             bool needs_proof);
    void atomic(Buffer result, std::uint64_t address, RemoteTarget target, const AtomicOperands& operands,
                RdmaRequest& request);
    /// On iWARP a probe is a read, and the accepting end has nothing to read until the peer's hello.
    [[nodiscard]] bool can_probe() const {
        return may_post() && (traits_.completes_remotely || traits_.initiator || peer_hello_);
    }
    /// Posts a request whose completion proves that the peer's adapter is there, and has all before it.
    Blocked probe();

    void complete(const Completion& completion, EndedRequests& ended);
    /// Keeps the first real cause.
    void note_fault(LinkFault fault);

    // Closing by agreement, to make room for another link.

    void request_close();
    [[nodiscard]] bool has_requested_close() const { return close_requested_; }
    /// The link's ring must have been returned.
    void begin_draining();
    void take_close();
    void take_close_ack() { close_acknowledged_ = true; }
    [[nodiscard]] bool has_finished_closing() const;

    // Ending.

    /// Its next report says that this rank is leaving.
    void say_goodbye();
    [[nodiscard]] bool has_said_goodbye() const { return said_goodbye_; }
    /// A goodbye can be seen before the completions of the records ahead of it, and closing the link may wipe
    /// those of its own receive queue.
    [[nodiscard]] bool awaits_last_records() const;
    /// The same, once this link has brought the goodbye itself, so that those records are sure to have
    /// landed.
    [[nodiscard]] bool awaits_records_before_goodbye() const {
        return peer_goodbye_ != 0 && awaits_last_records();
    }
    /// Stops the device from touching any of our memory for this link.
    void disconnect();
    /// After `disconnect`, and once the completion queue has been emptied: ends its requests.
    void abandon(EndedRequests& ended);

private:
    /// What the link still has to tell the peer, in the order that it must be said.
    enum Owed : unsigned {
        owes_greeting = 1,
        owes_hello = 2,
        owes_ring_offer = 4,
        owes_ring_recall = 8,
        owes_ring_return = 16,
        owes_close_request = 32,
        owes_close = 64,
        owes_close_ack = 128,
        owes_report = 256,
    };

    struct UnprovenPut {
        SendQueue::Held held;
        std::uint64_t last_byte;
    };

    Blocked post(const Outgoing& record, const Acks& acks, SentCopy& copy, bool signalled);
    Blocked say(Owed what, const Acks& acks);
    Blocked say(wire::Kind kind, const Payload& payload, const Acks& acks, bool signalled = false);
    Blocked say_ring_return(const Acks& acks);
    Blocked report(const Acks& acks);
    void open_if_ready();
    void prove_puts();

    // What a short send touches comes first.
    std::optional<OutRing> out_;
    SendQueue queue_;
    AnyFabric& fabric_;
    FabricLink* wire_;

    Context& context_;
    RailPools& pools_;
    RingTable& rings_;
    Peer& peer_;
    const LinkId id_;
    const Route route_;
    const LinkTraits traits_;
    const Time opened_;

    State state_ = State::opening;
    std::optional<LinkFault> fault_;
    unsigned owed_ = 0;
    bool heard_ = false; ///< Something has arrived, so the peer's receive queue is ready.
    bool hello_sent_ = false;
    bool request_failed_ = false; ///< No later completion can vouch for the requests before it.
    bool close_requested_ = false;
    bool peer_has_closed_ = false;
    bool close_acknowledged_ = false;
    bool said_goodbye_ = false;
    std::uint32_t peer_goodbye_ = 0; ///< As in its last report.

    SendCredits send_credits_;
    ReceiveCredits receive_credits_;
    std::vector<Lease> own_receives_;
    Mailbox mailbox_;
    std::optional<wire::Hello> peer_hello_;
    RemoteTarget peer_mailbox_;

    std::unique_ptr<InRing> in_;
    bool ring_recalled_ = false;
    bool ring_unwanted_ = false;
    std::optional<OutRing> returning_; ///< Waits for its ring_return to be posted.

    std::uint64_t transfers_posted_ = 0;
    std::vector<UnprovenPut> unproven_;
    std::uint64_t unproven_bytes_ = 0;
    std::uint64_t last_proof_ = 0; ///< Its number in the send queue.
};

} // namespace ibring
