// The protocol as its host sees it, and the progress engine that drives its parts.
//
// It takes one call at a time (see threading.hpp), and calls back only from `progress` (see host.hpp).
#pragma once

#include "protocol/connections.hpp"
#include "protocol/core.hpp"
#include "protocol/farewell.hpp"
#include "protocol/host.hpp"
#include "protocol/inbound.hpp"
#include "protocol/timers.hpp"

namespace ibring {

template <Fabric F>
class Transport {
public:
    using Services = ibring::Services<F>;

    /// Throws Error if the pin budget or the device is too small to start.
    explicit Transport(const Services& services);
    ~Transport();
    Transport(const Transport&) = delete;
    Transport& operator=(const Transport&) = delete;

    /// What peers need to reach this rank.
    [[nodiscard]] std::vector<std::byte> card() const;

    /// Null if no route leads to the peer. Throws Error if it cannot work with this rank.
    Peer* add_peer(PeerId id, Bytes card);

    /// Null if the peer was never added and has never connected.
    Peer* find_peer(PeerId id) {
        const auto found = core_.peers.find(id);
        return found == core_.peers.end() ? nullptr : &found->second;
    }

    /// Either the message is on its way, or nothing has happened.
    bool try_send(Peer& to, std::uint8_t tag, Bytes header, Bytes payload) {
        Session<F>* s = Core<F>::session_if_any(to);
        return try_express(to, tag, header, payload) ||
               (s != nullptr && paths_.sender.try_send(*s, tag, {header, payload}));
    }

    /// The commonest case of `try_send`, for a host that counts instructions.
    [[gnu::always_inline]] bool try_express(Peer& to, std::uint8_t tag, Bytes header, Bytes payload) {
        Session<F>* s = Core<F>::session_if_any(to);
        return s != nullptr && paths_.sender.try_express(*s, tag, {header, payload});
    }

    /// True: on its way, and `done` is not called. False: accepted, and `done` follows.
    bool send(Peer& to, Message& message);

    /// From now on, no message waits merely to be coalesced.
    void stop_holding() { paths_.sender.streak().let_all_pass(); }

    /// Never fails: what cannot be pinned is copied. `to` is null for any peer. Each byte of a source may be
    /// read once.
    Region* offer(void* base, std::size_t length, RegionUse use, const Peer* to);
    void withdraw(Region* region);
    [[nodiscard]] std::size_t handle_size() const { return core_.handle_size(); }

    /// Always accepted: `done` follows.
    void start(Peer& to, Transfer& transfer);
    void start(Peer& to, Atomic& atomic);

    /// One bounded pass. Returns how many things happened. Throws Error only for a fault of the whole rank.
    [[gnu::always_inline]] inline std::size_t progress();

    /// The host knows that the peer is dead: its operations end, and `Host::peer_failed` is not called.
    void abandon(Peer& peer);

    /// Starts teardown, and ends callbacks. Call `progress` until `has_left`.
    void begin_leaving();
    [[nodiscard]] bool has_left() const {
        return core_.leaving && farewell_.done() && core_.failed_peers.empty();
    }

private:
    using State = typename Session<F>::State;

    /// While rings deliver, the rest is looked at on one pass in this many.
    static constexpr unsigned ring_streak = 16;
    static constexpr unsigned passes_per_clock_read = 32;
    static constexpr std::size_t sessions_per_pass = 16;
    static constexpr std::size_t callbacks_per_pass = 64;

    Session<F>* live_session(Peer& peer, Operation& operation);
    std::size_t progress_beyond_rings();
    std::size_t serve_sessions();
    std::size_t serve(Session<F>& s);
    std::size_t call_back();

    Core<F> core_;
    DataPaths<F> paths_;
    Connections<F> connections_;
    Inbound<F> inbound_;
    Timers<F> timers_;
    Farewell<F> farewell_;
    unsigned passes_under_way_ = 0;
    unsigned ring_passes_left_ = ring_streak;
    unsigned full_passes_ = 0;
    unsigned failures_being_told_ = 0; ///< No other thread may fail an operation before the host knows why.
};

template <Fabric F>
Transport<F>::Transport(const Services& services)
    : core_(services), paths_(core_), connections_(core_, paths_), inbound_(core_, paths_, connections_),
      timers_(core_, paths_, connections_), farewell_(core_, paths_, connections_) {}

template <Fabric F>
Transport<F>::~Transport() {
    connections_.close_all();
}

template <Fabric F>
std::vector<std::byte> Transport<F>::card() const {
    return make_card(core_.settings, core_.capabilities, core_.fabric.address());
}

template <Fabric F>
Peer* Transport<F>::add_peer(PeerId id, Bytes card) {
    return core_.fabric.routes(paths_.routes.read(id, card).address).empty() ? nullptr : &core_.peer(id);
}

/// Null, with the operation ended, if the peer is gone.
template <Fabric F>
Session<F>* Transport<F>::live_session(Peer& peer, Operation& operation) {
    Session<F>& s = core_.session(peer);
    if (s.state == State::alive) {
        return &s;
    }
    if (const auto loss = std::exchange(s.unreported_loss, std::nullopt)) {
        s.state = State::alive;
        connections_.give_up(s, loss->route, loss->cause, check_the_path);
    }
    core_.finish(operation, Status::peer_failed);
    return nullptr;
}

template <Fabric F>
bool Transport<F>::send(Peer& to, Message& message) {
    if (try_send(to, message.tag, message.parts[0], message.parts[1]) ||
        core_.session(to).state == State::left) {
        return true;
    }
    if (Session<F>* s = live_session(to, message)) {
        paths_.sender.enqueue(*s, message);
        paths_.routes.want_any(*s);
    }
    return false;
}

template <Fabric F>
Region* Transport<F>::offer(void* base, std::size_t length, RegionUse use, const Peer* to) {
    return paths_.offers.offer(static_cast<std::byte*>(base), length, use, to);
}

template <Fabric F>
void Transport<F>::withdraw(Region* region) {
    paths_.offers.withdraw(*region);
}

template <Fabric F>
void Transport<F>::start(Peer& to, Transfer& transfer) {
    if (Session<F>* s = live_session(to, transfer)) {
        paths_.transfers.start(*s, transfer);
    }
}

template <Fabric F>
void Transport<F>::start(Peer& to, Atomic& atomic) {
    if (Session<F>* s = live_session(to, atomic)) {
        paths_.atomics.start(*s, atomic);
    }
}

template <Fabric F>
void Transport<F>::abandon(Peer& peer) {
    Session<F>& s = core_.session(peer);
    s.unreported_loss.reset();
    if (s.state == State::alive) {
        connections_.end(s, State::failed);
    }
}

template <Fabric F>
void Transport<F>::begin_leaving() {
    farewell_.begin();
}

template <Fabric F>
inline std::size_t Transport<F>::progress() {
    struct Pass {
        unsigned& count;
        ~Pass() { --count; }
    } const pass{++passes_under_way_};
    paths_.sender.streak().end();

    // A record that has landed reaches its receiver with no poll of a completion queue before or after.
    const std::size_t delivered = inbound_.poll_rings();
    if (delivered != 0 && core_.busy.empty() && --ring_passes_left_ != 0) {
        return delivered;
    }
    return delivered + progress_beyond_rings();
}

template <Fabric F>
[[gnu::noinline]] std::size_t Transport<F>::progress_beyond_rings() {
    ring_passes_left_ = ring_streak;
    std::size_t count = core_.fabric.has_events() ? connections_.handle_events() : 0;
    for (Rail rail = 0; rail < core_.capabilities.rails; ++rail) {
        // A fabric without a thread of its own finds new links while it polls.
        if (rail == 0 || core_.rails[rail]->links != 0) {
            count += paths_.completions.poll(rail);
        }
    }
    if (paths_.completions.has_arrivals()) {
        count += inbound_.take_arrivals();
    }
    if (!core_.faulty_links.empty()) [[unlikely]] {
        connections_.handle_faults();
    }
    if (++full_passes_ % passes_per_clock_read == 0 || core_.leaving) [[unlikely]] {
        timers_.tick();
    }
    if (!core_.busy.empty()) {
        count += serve_sessions();
    }
    if (!core_.finished.empty() || !core_.failed_peers.empty()) {
        count += call_back();
    }
    if (core_.leaving) [[unlikely]] {
        farewell_.advance();
    }
    if ((!core_.closed_links.empty() || !core_.closed_rings.empty()) && passes_under_way_ == 1 &&
        paths_.completions.drained()) [[unlikely]] {
        connections_.bury();
    }
    return count;
}

/// Round robin. A session is off the list while it is served, so a nested pass finds the list whole.
template <Fabric F>
std::size_t Transport<F>::serve_sessions() {
    std::size_t count = 0;
    for (std::size_t n = std::min(core_.busy.size(), sessions_per_pass); n != 0 && !core_.busy.empty(); --n) {
        Session<F>& s = *core_.busy.front();
        core_.busy.pop_front();
        s.busy = false;
        count += serve(s);
    }
    return count;
}

template <Fabric F>
std::size_t Transport<F>::serve(Session<F>& s) {
    paths_.sender.refresh(s);
    if (s.deliveries == 0 && std::exchange(s.ack_deferred, false) && s.link != nullptr) {
        s.link->chores |= send_report;
    }
    for (Link<F>* link : s.links) {
        if (link->chores != 0) {
            paths_.chores.run(*link);
            connections_.choose_link(s);
        }
    }
    paths_.sender.flush_control(s);
    paths_.offers.pump_copies(s);
    paths_.transfers.advance(s);
    paths_.atomics.advance(s);
    paths_.sender.flush_messages(s);
    // With no link, a notice about one waits for the next link instead of keeping every pass busy.
    const bool can_send = s.link != nullptr && s.has_backlog();
    if (can_send || s.ack_deferred || s.has_jobs() || !s.early.empty() ||
        std::ranges::any_of(s.links, &Link<F>::chores)) {
        core_.wake(s);
    }
    return s.early.empty() ? 0 : inbound_.deliver_early(s);
}

template <Fabric F>
std::size_t Transport<F>::call_back() {
    std::size_t count = 0;
    for (; count < callbacks_per_pass; ++count) {
        if (!core_.failed_peers.empty()) {
            const auto [peer, error] = core_.failed_peers.front();
            core_.failed_peers.pop_front();
            if (core_.leaving) {
                core_.log.warn(error); // The last messages to it may be lost.
            } else {
                ++failures_being_told_;
                core_.host.peer_failed(*peer, error);
                --failures_being_told_;
            }
        } else if (!core_.finished.empty() &&
                   (failures_being_told_ == 0 || core_.finished.front().status == Status::ok)) {
            Operation& operation = core_.finished.pop();
            if (!core_.leaving) {
                operation.done(operation, operation.status);
            }
        } else {
            break;
        }
    }
    return count;
}

} // namespace ibring
