// The protocol as its host sees it, and the engine that drives its parts.
//
// `poll` and `act` move everything that can move, and never call back. `deliver` makes the callbacks. The
// program's `progress` does all three, and the progress thread the first two alone. The engine takes one call
// at a time; gate.hpp sees to that.
//
// engine.cpp has the host's calls and the passes, arrivals.cpp what comes in, and teardown.cpp the end.
#pragma once

#include "engine/peers.hpp"
#include "engine/shrinker.hpp"
#include "engine/snapshot.hpp"
#include "protocol/peer/link_keeper.hpp"
#include "protocol/peer/ring_policy.hpp"

namespace ibring {

/// Whatever stands in for the program while it is away. It is called from the program's own calls.
class StandIn {
public:
    virtual ~StandIn() = default;
    /// The program is polling, so there is no need to take over for a while.
    virtual void note_polling(Time now) = 0;
    /// A peer is about to need this rank's CPU. If the program is leaving, take over at once.
    virtual void expect_work() = 0;
};

class Engine {
public:
    struct Services {
        AnyFabric& fabric;
        PinnedMemory& memory;
        Host& host;
        Receiver receiver;
        const Settings& settings;
        Counters& counters;
        const Log& log;
        PeerId self;
        std::uint64_t first_sequence = 0; ///< The same on all ranks.
        std::uint64_t seed = 0;           ///< Random.
    };

    /// Throws Error if the pin budget or the device is too small to start.
    explicit Engine(const Services& services);
    ~Engine();
    Engine(const Engine&) = delete;
    Engine& operator=(const Engine&) = delete;

    /// What peers need to reach this rank.
    [[nodiscard]] std::vector<std::byte> card() const;
    [[nodiscard]] std::size_t handle_size() const { return context_.handle_size(); }

    /// Null if no route leads to the peer. Throws Error if it cannot work with this rank.
    Peer* add_peer(PeerId id, Bytes card);
    /// Null if the peer was never added and has never been heard from.
    Peer* find_peer(PeerId id) { return peers_.find(id); }

    /// Either the message is on its way, or nothing has happened.
    bool try_send(Peer& to, std::uint8_t tag, Bytes header, Bytes payload);
    /// The commonest case of `try_send`, for a host that counts instructions.
    [[gnu::always_inline]] static bool try_express(Peer& to, std::uint8_t tag, Bytes header, Bytes payload) {
        return to.session() != nullptr && to.session()->try_express(tag, {header, payload});
    }
    /// True: on its way, and `done` is not called. False: accepted, and `done` follows.
    bool send(Peer& to, Message& message);

    /// Never fails: what cannot be pinned is copied. `to` is null for any peer. Each byte of a source may be
    /// read once.
    Region* offer(void* base, std::size_t length, RegionUse use, Peer* to);
    void withdraw(Region* region) { offers_.withdraw(*region); }

    /// Always accepted: `done` follows.
    void start(Peer& to, Transfer& transfer);
    void start(Peer& to, Atomic& atomic);

    /// The host knows that the peer is dead: its operations end, and `Host::peer_failed` is not called.
    void abandon(Peer& peer);

    /// One bounded pass. Returns how many things happened. Throws Error only for a fault of the whole rank.
    std::size_t progress() { return progress(receiver_); }
    /// For a host that counts instructions. `receiver` does what the engine's own does, and can be inlined.
    [[gnu::always_inline]] std::size_t progress(const auto& receiver) {
        // A record that has landed in a ring reaches its receiver with no poll of a completion queue.
        const std::size_t delivered = poll_rings(receiver);
        if (delivered != 0 && --ring_passes_left_ != 0) {
            return delivered;
        }
        return delivered + progress_beyond_rings();
    }

    /// A pass that makes no callback but, if it is next from its peer, for one message with this tag.
    void progress_for(std::uint8_t tag);

    // For the stand-in. These never call the host.

    /// Null for none.
    void set_stand_in(StandIn* stand_in) { stand_in_ = stand_in; }
    /// The program has left. Looks at what it may have begun without a trace.
    void take_over();
    /// One bounded pass. Messages are kept for the program. Returns how many things happened.
    std::size_t advance_alone();
    /// What the stand-in must wake for, besides the descriptors of the fabric and of the memory's watch.
    struct Sleep {
        bool must_poll = false; ///< Something is awaited that raises no event.
        std::optional<Time> until;
    };
    [[nodiscard]] Sleep may_sleep() const;
    /// The program's next pass throws this.
    void note_exception(std::exception_ptr exception);

    [[nodiscard]] Snapshot snapshot() const;

    /// Starts teardown, and ends callbacks. Call `progress` until `has_left`. `job_is_ending` says that every
    /// rank of this job is known to want nothing more.
    void begin_leaving(bool job_is_ending);
    [[nodiscard]] bool has_left() const { return leaving_ && leaving_->done && !directory_.has_notices(); }

private:
    /// While rings deliver, the rest is looked at on one pass in this many.
    static constexpr unsigned ring_streak = 32;
    /// Records taken from one source in one pass.
    static constexpr std::size_t batch = 16;

    /// A message record that is still in its receive buffer.
    struct MessageArrival {
        Arrival arrival;
        Peer* from;
        RecordView record;
    };

    struct Leaving {
        Time since;
        bool job_is_ending;
        bool done = false;
    };

    [[gnu::always_inline]] std::size_t poll_rings(const auto& receiver) {
        RingTable& rings = rails_.rings();
        for (std::size_t left = rings.per_pass(); left != 0; --left) {
            const RingTable::Polled& entry = rings.next_in_turn();
            if (entry.ring->may_hold(entry.session->next_message())) {
                return drain_ring(*entry.session, *entry.ring, receiver);
            }
        }
        return 0;
    }

    /// The record that ends a wait is delivered alone. The program may be about to answer it, or to post the
    /// receive for the next, which then need not be copied aside.
    [[nodiscard]] bool is_streak() const { return ring_passes_left_ != ring_streak; }

    /// A callback may close the ring or its link. Both are then kept until the session is next served.
    [[gnu::always_inline]] std::size_t drain_ring(Session& session, InRing& ring, const auto& receiver) {
        const auto record = session.take_line_from(ring, plain_kind_);
        if (!record) [[unlikely]] {
            return drain_rest(session, ring, is_streak() ? batch : 1);
        }
        session.begin_delivery();
        call_receiver(session, record->header.tag, record->payload, Path::ring, receiver);
        session.end_delivery();
        if (ring.may_hold(session.next_message()) || session.is_follow_up_due()) [[unlikely]] {
            return 1 + drain_rest(session, ring, is_streak() ? batch : 0);
        }
        return 1;
    }

    [[gnu::always_inline]] void call_receiver(Session& session, std::uint8_t tag, Bytes payload, Path path,
                                              const auto& receiver) {
        ++(path == Path::ring ? counters_.ring_receives : counters_.queue_receives);
        receiver(session.peer(), tag, payload);
    }

    // engine.cpp
    bool send_in_turn(Peer& to, Message& message);
    ActivePeer* admit(Peer& peer, Operation& operation);
    std::size_t progress_beyond_rings();
    void keep_time();
    std::size_t poll();
    [[nodiscard]] bool has_work() const;
    std::size_t act_and_deliver();
    std::size_t act();
    std::size_t serve_sessions();
    void serve(ActivePeer& peer);
    void run_timers(Time now);
    void sweep(Time now);
    [[nodiscard]] bool has_callbacks() const;
    std::size_t deliver();
    std::size_t call_back();
    void tell_next_notice();

    // arrivals.cpp
    std::size_t drain_rest(Session& session, InRing& ring, std::size_t most);
    std::size_t handle_events();
    void handle(const Event& event);
    std::size_t take_news();
    void take_arrival(Arrival arrival);
    void take_record(ActivePeer& peer, Link* link, Arrival& arrival, Bytes bytes);
    void act_on_control(ActivePeer& peer, const RecordView& record);
    bool dispatch(ActivePeer& peer, wire::Kind kind, Bytes payload);
    void repost(Arrival arrival);
    void set_messages_aside();
    std::size_t deliver_first_with(std::uint8_t tag);
    std::size_t deliver_arrivals(std::size_t most);
    std::size_t deliver_kept(std::size_t most);
    bool deliver_lone_datagram();
    void deliver_record(Session& session, wire::Kind kind, std::uint8_t tag, Bytes payload, Path path);
    void deliver_specially(Session& session, wire::Kind kind, std::uint8_t tag, Bytes payload, Path path);

    // teardown.cpp
    [[nodiscard]] bool is_ending_too(const Peer& peer) const;
    void go_on_leaving();
    bool has_parted_from(ActivePeer& peer, Time now);

    // What a short message touches comes first.
    unsigned ring_passes_left_ = ring_streak;
    wire::Kind
        plain_kind_; ///< What goes straight to the receiver: a whole message, unless tracing or leaving.
    Receiver receiver_;
    Counters& counters_;

    Host& host_;
    Context context_;
    Rails rails_;
    Scheduler scheduler_;
    Directory directory_;
    LinkBudget budget_;
    OperationQueue finished_;
    SessionServices session_services_;
    Pinning pinning_;
    Offers offers_;
    RmaServices rma_services_;
    Peers peers_;
    RingPolicy rings_;
    LinkKeeper keeper_;
    Shrinker shrinker_;

    std::deque<MessageArrival> messages_;
    Reassembly::Buffer spare_buffer_;
    StandIn* stand_in_ = nullptr;
    bool stand_in_needed_ = false; ///< An offer that needs this rank's CPU is about to be announced.
    bool stand_in_called_ = false; ///< One has been, since the last `progress_for`.
    std::exception_ptr exception_;
    unsigned passes_ = 0;
    Time last_progress_{};
    Time next_sweep_{};
    unsigned failures_being_told_ = 0; ///< No other thread may fail an operation before the host knows why.
    std::optional<Leaving> leaving_;
};

} // namespace ibring
