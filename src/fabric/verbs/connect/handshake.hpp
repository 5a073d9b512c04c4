// Who opens a link, and when. Both connectors follow these rules. No verbs calls, no clock, no thread.
//
// A link takes three messages: request, accept, ready. Each process numbers its attempts in rising order.
// When requests cross, the lower PeerId's wins. The loser's request may still arrive later; the accept's
// high-water mark tells it from a really newer one, which replaces the link.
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

/// Why an attempt led to nothing. The members are Event's.
struct Failure {
    std::string cause;
    std::string remedy;
    bool final = false;
    bool peer_answers = false;
};

/// What the handshake needs done. The first four may throw Error, which ends the attempt; its remedy is
/// empty if another may succeed. None of them calls back.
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
    /// For the log: an attempt of the peer's, which nobody here awaits, led to nothing.
    virtual void note_failure(const Attempt& /*attempt*/, const std::string& /*cause*/) {}
    virtual Time now() = 0;
};

class Handshakes {
public:
    static constexpr Time attempt_lifetime = std::chrono::seconds(4);
    /// Requests on one rail that may expect a prompt answer at once. Further ones wait their turn, so that
    /// the answers to a first all-to-all fit the socket and are read in time.
    static constexpr std::size_t most_fresh_requests = 32;

    /// `first_number` must exceed every number that an earlier fabric of this process used.
    Handshakes(HandshakeDriver& driver, PeerId self, std::uint16_t version, std::uint64_t first_number);

    /// Successive failed attempts take the paths in turn.
    void connect(PeerId peer, Route route, std::span<const Path> paths);
    void receive(const Message& message, const Path& way_back);
    /// Stands for a ready message: something else shows that the initiator has the accept.
    void confirm(LinkId link);
    /// Ends the link's attempt, if it is unfinished.
    void fail(LinkId link, const std::string& cause);
    /// The link's owner has closed it.
    void closed(LinkId link);

    /// Repeats, expires and starts what is due. Returns when to call again, if anything is unfinished.
    std::optional<Time> tick();

private:
    enum class State : std::uint8_t { idle, requesting, accepting, open };

    /// All that is known of one route to one peer.
    struct Slot {
        State state = State::idle;
        bool wanted = false; ///< A `connect` awaits its answer.
        Attempt attempt;
        Message sent; ///< What is repeated while the attempt lasts.
        Time deadline{};
        Time next_repeat{};
        Time repeat_interval{};
        std::uint64_t peer_high_water = 0; ///< The peer's requests up to this one are dealt with.
        std::size_t failures = 0;
    };

    struct Waiting {
        PeerId peer;
        Route route;
        std::vector<Path> paths;
    };

    [[nodiscard]] bool has_room(Rail rail) const;
    void request(const Waiting& wish);
    void on_request(Slot& slot, const Message& request, const Attempt& answer);
    void on_own_request(Slot& slot, const Message& request, const Attempt& answer);
    void on_accept(Slot& slot, const Message& accept, const Attempt& answer);
    void on_refusal(Slot& slot, const Message& refusal);

    End begin(Slot& slot, Attempt attempt);
    void transmit(Slot& slot, Message::Kind kind, const End& end);
    void finish(Slot& slot);
    void drop(Slot& slot);
    void give_up(Slot& slot, const std::string& cause, const std::string& remedy = {});
    [[nodiscard]] Message compose(const Attempt& attempt, Message::Kind kind, const End& end = {}) const;
    void tell(const Attempt& attempt, Message::Kind kind);
    Slot* slot_of(LinkId link);

    HandshakeDriver& driver_;
    PeerId self_;
    std::uint16_t version_;
    std::uint64_t last_number_;
    LinkId last_link_ = 0;
    std::map<std::tuple<PeerId, Rail, Rail>, Slot> slots_;
    std::map<LinkId, Slot*> by_link_; ///< The slots that are not idle.
    std::set<LinkId> unfinished_;
    std::array<std::deque<Waiting>, max_rails> waiting_;
};

} // namespace ibring::verbs
