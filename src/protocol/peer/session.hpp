// All that is known about a peer that talks: its stream, and the channels that carry it.
//
// session.cpp has the sending, session_receiving.cpp what comes in, session_links.cpp the opening, losing and
// closing of links, and session_timers.cpp what depends on time. docs/architecture.md draws the states.
#pragma once

#include "protocol/peer/directory.hpp"
#include "protocol/peer/routes.hpp"
#include "protocol/peer/scheduler.hpp"
#include "protocol/stream/outbox.hpp"

namespace ibring {

struct Dormant;

/// What all sessions work with.
struct SessionServices {
    Context& context;
    Rails& rails;
    Scheduler& scheduler;
    Directory& directory;
    LinkBudget& budget;
    OperationQueue& finished;
};

class Session : public Scheduler::Entry {
public:
    enum class State : std::uint8_t {
        unconnected, ///< No link. Records go by datagram, where the fabric has them.
        connecting,
        connected,
        recovering, ///< From a failure until the peer has confirmed that nothing was lost with it.
        left,       ///< The peer has finalized.
        vanished,   ///< It went without a word while nothing depended on it. The host is told if it asks for
                    ///< more.
        failed,
    };

    /// Says, while it lives, that an operation depends on the peer.
    class Claim {
    public:
        enum class On : std::uint8_t {
            peer,     ///< An answer.
            link,     ///< A link too.
            recovery, ///< It is being repeated, so the outage is not over.
        };
        Claim() = default;
        Claim(Session& session, On what);
        explicit operator bool() const { return count_ != nullptr; }

    private:
        struct Drop {
            void operator()(std::uint32_t* count) const { --*count; }
        };
        std::unique_ptr<std::uint32_t, Drop> count_;
    };

    Session(SessionServices& services, Peer& peer, const Dormant& from);
    ~Session();
    Session(const Session&) = delete;
    Session& operator=(const Session&) = delete;

    [[nodiscard]] Peer& peer() const { return peer_; }
    [[nodiscard]] State state() const;
    [[nodiscard]] bool is_alive() const { return !ending_; }
    [[nodiscard]] const Stream& stream() const { return stream_; }
    [[nodiscard]] const Outbox& outbox() const { return outbox_; }
    [[nodiscard]] const Routes& routes() const { return routes_; }
    [[nodiscard]] std::span<Link* const> links() const { return links_; }
    /// The link that takes new records, or null.
    [[nodiscard]] Link* carrier() const { return carrier_; }
    [[nodiscard]] bool uses_datagrams() const { return datagrams_ && carrier_ == nullptr; }
    /// Links are too scarce for this peer to have one, and what can go as datagrams should not wait for it.
    [[nodiscard]] bool is_crowded_out() const {
        return times_crowded_out_ != 0 && links_.empty() && datagrams_ && !datagrams_->is_silent();
    }

    /// Whether anything would be lost with the peer.
    [[nodiscard]] bool depends_on_peer() const;
    /// Something is waiting to leave, or an operation is under way.
    [[nodiscard]] bool is_busy() const;
    /// Since when it has depended on the peer with no acknowledgement, as far as its timer has seen.
    [[nodiscard]] std::optional<Time> waiting_since() const { return waiting_since_; }
    /// The peer has closed its end of every link that this rank lost, so nothing can land late.
    [[nodiscard]] bool losses_confirmed() const {
        return stream_.out(wire::Lane::control).landed() >= losses_told_;
    }

    // Sending. Each `try` either sends, or does nothing.

    /// The whole of a short send to a busy peer.
    [[gnu::always_inline]] bool try_express(std::uint8_t tag, const Payload& payload) {
        Link* const link = express_;
        if (link == nullptr || payload.size() > Payload::short_size || !link->has_express_room())
            [[unlikely]] {
            return false;
        }
        assert(link == express_link());
        std::uint64_t sequence = 0;
        const wire::Header header = stream_.stamp_for_ring(tag, payload.size(), sequence);
        ++counters_.ring_sends;
        link->send_express(header, sequence, payload);
        return true;
    }
    /// A message that fits one record, when nothing is in its way.
    [[gnu::noinline]] bool try_straight(std::uint8_t tag, const Payload& payload);
    bool try_send(std::uint8_t tag, const Payload& payload);
    /// True if the message has left. Otherwise it is finished later.
    bool send(Message& message);

    /// Never fails: a record that cannot leave now is kept. It passes waiting messages and bulk.
    void send_control(wire::Kind kind, const Payload& payload);
    /// Sends `header` and the first of `bytes` as one control record, and returns how many. At 0, the session
    /// is served again when more can go.
    std::size_t send_bulk(wire::Kind kind, Bytes header, Bytes bytes);

    /// Does all that can be done now, and waits for whatever blocks the rest.
    void serve();
    void wake() { services_.scheduler.wake(*this); }
    /// For the parts above, from `serve` or between two of them.
    void wait_for(Blocked resource);
    /// Reads what the peer has written into memory. True if it was news.
    bool poll_reports();

    /// The peer's card, fetched if that has not been done. A peer without one can still reach this rank.
    const PeerCard* learn();
    void want_all_routes();

    // Receiving.

    /// What the engine must do with a record that has come through a receive queue.
    enum class Next : std::uint8_t { nothing, act, deliver, ring_offer };
    /// `link` is null for a datagram, or if it has been closed.
    Next receive(Link* link, const Arrival& arrival, const wire::QueueHeader& header, Bytes payload);
    /// Goes before a control record is acted on; `after_control` follows a run of them.
    void begin_control() { stream_.note_control_taken(); }
    std::optional<StoredRecord> take_kept(wire::Lane lane) { return stream_.take_kept(lane); }
    void after_control();
    /// Keeps a message record that is not next, or cannot be delivered now.
    void keep_message(const RecordView& record);

    [[gnu::always_inline]] const wire::Header* take_from(InRing& ring) {
        return ring.take(next_message(), [&](std::uint32_t bytes) { stream_.note_ring_bytes(bytes); });
    }
    [[gnu::always_inline]] std::optional<RecordView> take_line_from(InRing& ring, wire::Kind kind) {
        const auto record = ring.take_line(next_message(), kind);
        if (record) [[likely]] {
            stream_.note_ring_bytes(RingLayout::line);
        }
        return record;
    }
    [[nodiscard]] std::uint64_t next_message() const { return stream_.in(wire::Lane::messages).next(); }
    /// These go around the callback for a message record, and one of the next two after a run of them.
    [[gnu::always_inline]] void begin_delivery() { stream_.begin_delivery(); }
    [[gnu::always_inline]] void end_delivery() { stream_.end_delivery(); }
    [[nodiscard]] bool is_follow_up_due() const { return stream_.untold_ring_bytes() >= follow_up_after_; }
    void after_ring_deliveries() {
        if (is_follow_up_due()) {
            follow_up(true);
        }
    }
    void after_other_deliveries() { follow_up(false); }
    Reassembly& reassembly() { return reassembly_; }

    /// Ends the session over a record that no sound peer would send.
    void reject(std::string_view what);

    // Links.

    void on_connected(const Event& event);
    void on_connect_failed(const Event& event);
    /// Something has completed on the link, or it is at fault.
    void on_link_news(Link& link);
    /// The peer has closed its end of the link with this name.
    void on_link_lost(std::uint64_t name);
    void grant_ring(Link& link, Pin memory, std::uint32_t size);
    void accept_ring(Link& link, OutRing ring);

    /// Called when the host starts an operation. False if the peer is gone.
    bool admit();
    /// The host knows that the peer is dead.
    void abandon();
    /// Ends the session with an error for the host.
    void give_up(Route route, const std::string& cause, const std::string& remedy);

    // Time.

    /// Has the timer follow this session for as long as something is outstanding.
    void watch();
    /// True if nothing has happened for so long that `dormant()` can take the session's place.
    bool on_timer(Time now);
    [[nodiscard]] Dormant dormant() const;

    // Teardown. The engine serves the session meanwhile.

    void begin_leaving();
    /// All that was sent has reached the peer's adapter, whatever its CPU is doing.
    bool confirm_landing();
    /// True once the peer knows that this rank is leaving.
    bool say_goodbye();

private:
    /// From a failure until it is known to have lost nothing.
    struct Outage {
        Route route;
        std::string cause;
        std::string remedy;
        bool lost_link = false; ///< False while no link that worked has failed.
        Time began{};
        Time wasted{}; ///< Counts towards the peer time-out.
    };

    enum class LastAttempt : std::uint8_t {
        none,     ///< Or it made a link.
        answered, ///< The peer is stopped, or has no room, but it is there.
        failed,
    };

    /// What the session notes about one of its links, in the order of `links_`.
    struct LinkWatch {
        std::optional<Time> close_asked; ///< By the peer.
        std::optional<Time> peer_closed;
        std::optional<Time> failed;
        std::uint64_t seen_retired = 0;
        std::uint64_t periods_stuck = 0;
        bool hello_overdue = false;
        /// The stream's message count, and the link's credits spent, when teardown last probed it.
        std::optional<std::pair<std::uint64_t, std::uint32_t>> probed_after;
    };

    /// Unnumbered datagrams that are to be sent.
    enum OwedDatagram : unsigned { owes_card = 1, owes_goodbye = 2, owes_goodbye_ack = 4 };

    // session.cpp
    [[nodiscard]] bool has_claims() const { return (claims_[0] | claims_[1] | claims_[2]) != 0; }
    Channel* channel();
    DatagramChannel* datagrams();
    [[nodiscard]] Link* express_link() const;
    [[nodiscard]] bool is_backlogged(wire::Lane lane) const;
    template <typename Send>
    Blocked send_now(Send send);
    bool try_any_channel(std::uint8_t tag, const Payload& payload);
    void note_sent(const Channel& used);
    void flush(wire::Lane lane);
    void speak_on(Link& link);
    void speak_by_datagram();
    bool send_unnumbered(wire::Kind kind, Bytes payload = {});

    // session_receiving.cpp
    void acknowledge();
    void note_acks(const Acks& acks);
    bool take_link_record(Link& link, wire::Kind kind, Bytes payload);
    bool take_datagram_record(wire::Kind kind, Bytes payload);
    void note_datagram(Rail rail);
    void follow_up(bool by_ring);
    void expect_follow_up() { follow_up_after_ = 0; }

    // session_links.cpp
    [[nodiscard]] LinkBudget::Need link_need() const;
    void connect();
    void choose_carrier();
    void tend(Link& link);
    void return_ring(Link& link);
    std::uint64_t dismantle_ring(Link& link);
    void note_shortage(Route route, const LinkFault& shortage);
    void note_refusal(const Event& event);
    void on_link_fault(Link& link);
    void lose(Link& link, LinkFault fault, bool tell_peer);
    void close_by_agreement(Link& link);
    void close(Link& link);
    void end(State how);
    LinkWatch& watch_of(const Link& link);

    // session_timers.cpp
    [[nodiscard]] bool is_closing_a_link() const;
    [[nodiscard]] bool has_unlanded_datagrams() const;
    void follow_datagrams(Time now, bool waiting);
    void keep_alive(Time now);
    void find_stuck_links();
    void follow_outage(Time now, bool waiting);
    void end_outage_if_over();
    [[nodiscard]] bool can_sleep() const;

    // What a short message touches comes first.
    Link* express_ = nullptr; ///< Always `express_link()`, outside this class's own functions.
    Counters& counters_;
    Peer& peer_;
    std::uint64_t follow_up_after_ = 0; ///< Untold ring bytes. 0 when there is more to do than a report.
    Stream stream_;

    SessionServices& services_;
    Context& context_;
    Outbox outbox_;
    Reassembly reassembly_;
    Routes routes_;
    std::array<std::uint32_t, 3> claims_{};
    std::optional<State> ending_;
    bool leaving_ = false;
    bool peer_is_leaving_ = false;
    bool ack_wanted_ = false;

    std::vector<Link*> links_;
    std::vector<LinkWatch> link_watches_;
    Link* carrier_ = nullptr;
    /// Closed, and kept while a callback may still be reading them.
    std::vector<std::unique_ptr<Link>> closed_links_;
    std::vector<std::unique_ptr<InRing>> closed_rings_;

    std::optional<DatagramChannel> datagrams_;
    std::array<std::uint64_t, 2> datagrams_end_{}; ///< By lane: one past the last record that went that way.
    std::size_t datagrams_spent_ = 0;              ///< Records that no longer count towards a link.
    unsigned times_crowded_out_ = 0;               ///< Each doubles the traffic that earns a link.
    unsigned owed_datagrams_ = 0;
    bool ack_timer_set_ = false;
    bool replay_needs_link_ = false;
    bool replay_is_repair_ = false; ///< For the counters: a link was lost, and not a datagram.

    std::optional<Outage> outage_;
    std::uint64_t losses_told_ = 0; ///< One past the last link_lost record's number.
    LastAttempt last_attempt_ = LastAttempt::none;

    bool watched_ = false;
    std::uint64_t seen_traffic_ = 0;
    std::uint64_t seen_landed_ = 0;
    std::optional<Time> waiting_since_;
    Time last_active_{};
    Time last_visit_{};
    Time last_probe_{};
    std::optional<Time> goodbye_due_;
};

/// What is kept of a peer that has gone quiet, or has gone.
struct Dormant {
    Stream::Position position;
    std::optional<Session::State> ending;
};

std::string_view name_of(Session::State state);

} // namespace ibring
