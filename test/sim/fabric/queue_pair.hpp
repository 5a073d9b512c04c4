// One end of a link. queue_pair.cpp has its life and its queues; wire.cpp moves its bytes.
#pragma once

#include "sim/fabric/node.hpp"

#include <array>
#include <optional>

namespace ibring::sim {

struct Request {
    enum class Kind : std::uint8_t { send, write, read, atomic };
    struct Piece {
        std::uint32_t begin;
        std::uint32_t end;
    };

    Kind kind;
    Buffer local;
    Work work;
    std::uint64_t address = 0;
    WireKey remote{};
    AtomicOperands operands;

    std::uint64_t number = 0;
    Registry::Key local_key = 0;                ///< Set while the device may touch `local`.
    std::optional<std::vector<std::byte>> copy; ///< The source, once the device no longer reads `local`.
    std::array<Piece, 4> pieces{};              ///< In the order that they land, last first.
    std::size_t pieces_left = 0;
    Time arrival{}; ///< The earliest that it reaches the far end.
    Time acknowledgement{};
    std::uint64_t old_value = 0;
    bool finished = false;

    [[nodiscard]] bool carries_bytes() const { return kind == Kind::send || kind == Kind::write; }
};

class QueuePair {
public:
    enum class State : std::uint8_t { connecting, open, failed, closed };

    QueuePair(Node& owner, Node& other, Route path, std::uint32_t its_number)
        : node(owner), far_node(other), route(path), number(its_number) {}

    /// Reports the link to its process.
    void open();
    void post(Request request);
    void post_receive(const Receive& receive);
    /// Flushes everything. The oldest unfinished request gets `status`.
    void fail(WorkStatus status, const char* cause);
    void close();
    void report_receive(const PostedReceive& posted, std::uint32_t length, WorkStatus status);
    /// The process has taken one of this link's completions.
    void polled(const QueuedCompletion& entry);
    /// The far end has a receive again, or never will.
    void resume();

    [[nodiscard]] bool path_works() const;

    Node& node;
    Node& far_node;
    const Route route;
    const std::uint32_t number; ///< Unique in the network.
    QueuePair* far = nullptr;
    State state = State::connecting;
    LinkId id = 0;
    LinkTraits traits;
    std::size_t targets = 0;

private:
    /// Requests that take one step after another.
    struct Lane {
        std::deque<std::shared_ptr<Request>> queue;
        bool armed = false;
        std::optional<Time> stalled_since;
    };

    void check_source(Request& request);
    void release_source(Request& request);
    void finish(Request& request);
    void report_request(const Request& request, WorkStatus status, const char* cause);
    void stop();

    void transmit(const std::shared_ptr<Request>& request);
    void leave_in_flight();
    void enqueue(Lane& lane, std::shared_ptr<Request> request, Time due);
    void arm(Lane& lane, Time due);
    void advance(Lane& lane);
    void stall(Lane& lane);
    [[nodiscard]] bool reaches_far_end(const Lane& lane);
    [[nodiscard]] bool admitted(const Request& request);
    [[nodiscard]] bool find_receive(const Request& request);
    [[nodiscard]] bool keep_unmatched(Request& request);
    void land_piece(Request& request);
    void pass_on(Lane& lane);

    std::deque<std::shared_ptr<Request>> unfinished_;
    std::uint64_t posted_ = 0;
    std::uint64_t newest_polled_ = 0;
    std::deque<std::uint64_t> unpolled_reads_; ///< No slot is freed from the first of these onwards.
    std::uint64_t freed_ = 0;
    std::deque<PostedReceive> receives_;
    std::size_t unpolled_receives_ = 0;
    std::optional<PostedReceive> filling_;
    bool heard_a_send_ = false;
    Time opened_{};
    bool unnoticed_ = false; ///< The far end was deaf to what `outbound_` holds.

    Lane outbound_;  ///< Every request, on its way to the far end.
    Lane responses_; ///< Reads and atomics that have arrived there. Later writes and sends pass them.
    Lane acknowledgements_;
};

/// The key under which the device may use this local buffer.
Registry::Key checked_key(Node& node, Rail rail, const Buffer& buffer, Access access);

void transmit_datagram(Node& from, Node& to, Route route, Bytes bytes);

/// Checks a receive buffer, and spoils it as the device may from now on.
PostedReceive accept_receive(Node& node, Rail rail, const Receive& receive);

} // namespace ibring::sim
