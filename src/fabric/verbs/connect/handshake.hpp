// Who opens a link, and when. Both connectors follow these rules. No verbs calls, no clock, no thread.
//
// A link takes three messages: request, accept, ready. Each process numbers its attempts in rising order.
// When requests cross, the lower PeerId's wins. The loser's request may still arrive later; the accept's
// high-water mark tells it from a really newer one, which replaces the link.
//
// A link opens only after a packet of its MTU has passed each way. Where the driver pads them, the request
// and the accept are those packets. When they go unanswered while small probes pass, or when the driver's own
// proof fails, the attempt starts again with half the MTU.
#pragma once

#include "fabric/verbs/connect/message.hpp"

#include <deque>
#include <map>
#include <set>
#include <tuple>

namespace ibring::verbs {

/// One end of one try at a link.
struct Attempt {
    PeerId peer = 0;
    Route route;
    Path path;
    std::uint64_t number = 0; ///< The initiator's.
    std::uint64_t name = 0;   ///< LinkTraits::name.
    LinkId link = 0;          ///< 0 when there is only a message to answer.
    bool initiator = false;
};

struct End {
    std::uint32_t queue_pair = 0;
    Terms terms;
};

/// Why an attempt led to nothing. The members are as in Event.
struct Failure {
    std::string cause;
    std::string remedy;
    bool final = false;
    bool peer_answers = false;
    bool unanswered = false; ///< Nothing at all came back, and the driver may know why.
};

/// What the handshake needs done. The first four may throw Error or Shortage, which ends the attempt.
/// None of them calls back.
class HandshakeDriver {
public:
    virtual ~HandshakeDriver() = default;

    /// Makes the link's queue pair.
    virtual End open(const Attempt& attempt) = 0;
    /// Points it at the other end, on the agreed terms. From now on it may receive.
    virtual void join(const Attempt& attempt, const End& other) = 0;
    /// Accepts this process's own request, and gives the queue pair that `join` is to point at.
    virtual std::uint32_t loop_back(const Attempt& attempt, const End& own) = 0;
    /// The message may be lost, repeated or late.
    virtual void send(const Attempt& attempt, const Message& message) = 0;

    /// Both ends of a joined link can receive.
    virtual void announce(LinkId link) = 0;
    /// The link, joined or not, will not be announced.
    virtual void abandon(LinkId link) = 0;
    /// Answers a `connect` that led to nothing.
    virtual void report_failure(const Attempt& attempt, const Failure& failure) = 0;
    virtual Time now() = 0;

    /// How full-size packets are shown to pass.
    enum class Proof {
        none,
        padding, ///< `send` pads a request or an accept to the MTU in its terms.
        by_link, ///< After the initiator's `join`, the driver tries the link, and calls `proved` or `closed`.
    };
    [[nodiscard]] virtual Proof proof(const Attempt& /*attempt*/) const { return Proof::none; }
    /// This end's request has led to a link with a smaller MTU than the ports'.
    virtual void note_degraded(const Attempt& /*attempt*/, std::uint16_t /*mtu*/) {}
    /// A request has been unanswered for a while. `report_failure` may follow.
    virtual void note_silence(const Attempt& /*attempt*/) {}
    /// An attempt has failed that `memory_wanted` or `link_wanted` may let succeed next time.
    virtual void want(Event::Kind /*what*/) {}
    /// For the log: an attempt of the peer's, which nobody here awaits, led to nothing.
    virtual void note_failure(const Attempt& /*attempt*/, const std::string& /*cause*/) {}
};

class Handshakes {
public:
    static constexpr Time attempt_lifetime = std::chrono::seconds(4);
    /// Requests on one rail that may expect a prompt answer at once. Further ones wait their turn, so that
    /// the answers to a first all-to-all fit the socket and are read in time.
    static constexpr std::size_t most_fresh_requests = 32;

    /// Small probes that must pass, each behind an unanswered request, before its size is blamed.
    static constexpr unsigned probes_to_blame_size = 8;
    /// How long a route without a link is remembered: longer than any datagram lives.
    static constexpr Time memory_span = std::chrono::seconds(60);

    /// `first_number` must exceed every number that an earlier fabric of this process used. Links count
    /// towards `max_links` from the driver's `open` until they are abandoned or closed.
    Handshakes(HandshakeDriver& driver, PeerId self, std::uint16_t version, std::uint64_t first_number,
               std::size_t max_links = SIZE_MAX);

    /// Successive failed attempts take the paths in turn.
    void connect(PeerId peer, Route route, std::span<const Path> paths);
    void receive(const Message& message, const Path& way_back);
    /// Stands for a ready message: something else shows that the initiator has the accept.
    void confirm(LinkId link);
    void proved(LinkId link);
    /// Ends the link's attempt, if it is unfinished.
    void fail(LinkId link, const std::string& cause);
    /// The link's owner has closed it.
    void closed(LinkId link);

    /// Repeats, expires and starts what is due. Returns when to call again, if anything is unfinished.
    std::optional<Time> tick();
    /// For tests of leaks: the routes of which anything is kept.
    [[nodiscard]] std::size_t routes_known() const { return slots_.size() + histories_.size(); }

private:
    enum class State : std::uint8_t {
        idle,
        requesting, ///< Our request is out.
        proving,    ///< It was accepted, and the driver is trying the path.
        accepting,  ///< Our accept is out.
        open,
    };
    using Key = std::tuple<PeerId, Rail, Rail>;

    /// What outlasts a route's attempts.
    struct History {
        std::uint64_t peer_high_water = 0; ///< The peer's requests up to this one are dealt with.
        std::size_t failures = 0;
        Time idle_since{};
    };

    /// A route that has a link, or an attempt, or that waits its turn for one.
    struct Slot {
        State state = State::idle;
        bool wanted = false; ///< A `connect` awaits its answer.
        Attempt attempt;
        Message sent; ///< What is repeated while the attempt lasts.
        Time deadline{};
        Time next_repeat{};
        Time repeat_interval{};
        unsigned probes_passed = 0;
        History history;
    };

    struct Waiting {
        PeerId peer;
        Route route;
        std::vector<Path> paths;
    };

    [[nodiscard]] bool has_room(Rail rail) const;
    void request(const Waiting& wish);
    void send_request(Slot& slot, const Path& path, std::uint16_t mtu_limit);
    void on_request(Slot& slot, const Message& request, const Attempt& answer);
    void on_own_request(Slot& slot, const Message& request, const Attempt& answer);
    void on_accept(Slot& slot, const Message& accept, const Attempt& answer);
    void on_refusal(Slot& slot, const Message& refusal);
    void on_probe_reply(Slot& slot, const Message& reply);
    void repeat(Slot& slot);
    void try_smaller_mtu(Slot& slot);

    End begin(Slot& slot, Attempt attempt);
    void transmit(Slot& slot, Message::Kind kind, const End& end);
    void finish(Slot& slot);
    void drop(Slot& slot);
    void give_up(Slot& slot, const Failure& failure);
    struct Refusal {
        Message::Kind answer; ///< For a peer that asked.
        Failure failure;
    };
    Refusal refusal_for(const Error& error, const Slot& slot);
    Refusal refusal_at_bound();
    [[nodiscard]] Message compose(const Attempt& attempt, Message::Kind kind, const End& end = {}) const;
    void tell(const Attempt& attempt, Message::Kind kind);
    Slot* slot_of(LinkId link);
    Slot& slot_for(const Key& key);
    void retire_idle_slots();

    HandshakeDriver& driver_;
    PeerId self_;
    std::uint16_t version_;
    std::uint64_t last_number_;
    std::size_t max_links_;
    LinkId last_link_ = 0;
    std::map<Key, Slot> slots_;
    std::vector<Key> maybe_idle_;
    std::map<Key, History> histories_; ///< Of the routes that have no slot.
    Time next_sweep_{};
    std::set<LinkId> links_;          ///< Those that count towards the bound, replaced ones too.
    std::map<LinkId, Slot*> by_link_; ///< The slots that are not idle.
    std::set<LinkId> unfinished_;
    std::array<std::deque<Waiting>, max_rails> waiting_;
};

} // namespace ibring::verbs
