#include "engine/engine.hpp"

namespace ibring {
namespace {

constexpr unsigned passes_per_clock_read = 8;
constexpr std::size_t sessions_per_pass = 16;
constexpr std::size_t timers_per_pass = 256;
constexpr std::size_t callbacks_per_pass = 64;
/// A sweep visits every link, so very many are swept less often.
constexpr Time sweep_time_per_link = std::chrono::microseconds(20);

Context make_context(const Engine::Services& services) {
    services.memory.set_external(services.fabric.own_pinned_bytes());
    return {services.fabric,
            services.memory,
            services.settings,
            services.counters,
            services.log,
            services.self,
            services.fabric.capabilities(),
            std::mt19937_64(services.seed)};
}

} // namespace

Engine::Engine(const Services& services)
    : plain_kind_(services.log.shows(Verbosity::records) ? wire::Kind::hello : wire::Kind::message),
      receiver_(services.receiver), counters_(services.counters), host_(services.host),
      context_(make_context(services)), rails_(context_), directory_(context_, host_),
      budget_(context_.capabilities.max_links, rails_),
      session_services_{context_, rails_, scheduler_, directory_, budget_, finished_}, pinning_(context_),
      offers_(context_, pinning_), rma_services_{context_, directory_, pinning_, offers_, finished_},
      peers_(session_services_, rma_services_, services.first_sequence), rings_(context_, rails_),
      keeper_(rails_, scheduler_, budget_), shrinker_(context_, rails_, peers_),
      last_progress_(context_.fabric.now()) {}

// The device must let go of all memory first, and offers of the sessions that they refer to.
Engine::~Engine() {
    rails_.disconnect_all();
    context_.fabric.close_datagrams();
    offers_.clear();
    counters_.links = 0;
}

std::vector<std::byte> Engine::card() const {
    return make_card(context_.settings, context_.capabilities, context_.fabric.address());
}

Peer* Engine::add_peer(PeerId id, Bytes card) {
    const std::vector<Route> routes = context_.fabric.routes(directory_.read(id, card).address);
    if (routes.empty()) {
        return nullptr;
    }
    pinning_.note_speed(routes.front().megabits);
    return &peers_[id];
}

[[gnu::hot]] bool Engine::try_send(Peer& to, std::uint8_t tag, Bytes header, Bytes payload) {
    return peers_.activate(to).try_send(tag, {header, payload});
}

[[gnu::hot]] bool Engine::send(Peer& to, Message& message) {
    if (to.session() != nullptr && !stand_in_needed_ &&
        !ActivePeer::of(*to.session()).reader.awaits_copies() &&
        to.session()->try_straight(message.tag, {message.parts[0], message.parts[1]})) {
        return true;
    }
    return send_in_turn(to, message);
}

[[gnu::noinline]] bool Engine::send_in_turn(Peer& to, Message& message) {
    if (peers_.activate(to).state() == Session::State::left) {
        return true; // It does not want what it never waited for.
    }
    ActivePeer* peer = admit(to, message);
    const bool has_left = peer != nullptr && peer->send(message);
    if (peer != nullptr && peer->reader.awaits_copies()) {
        offers_.send_copies(peer->reader); // A push follows the message that announces it.
        stand_in_needed_ = stand_in_needed_ || peer->reader.awaits_copies();
    }
    // After the send, which the system call would otherwise hold up.
    if (stand_in_needed_ && stand_in_ != nullptr) {
        stand_in_needed_ = false;
        stand_in_called_ = true;
        stand_in_->expect_work();
    }
    return has_left;
}

/// Null, with the operation ended, if the peer is gone.
ActivePeer* Engine::admit(Peer& peer, Operation& operation) {
    ActivePeer& active = peers_.activate(peer);
    if (active.admit()) {
        return &active;
    }
    finish(finished_, operation, Status::peer_failed);
    return nullptr;
}

Region* Engine::offer(void* base, std::size_t length, RegionUse use, Peer* to) {
    Region& region = offers_.offer(static_cast<std::byte*>(base), length, use, to);
    if (use == RegionUse::source) {
        if (to != nullptr && to->session() != nullptr && to->session()->is_alive()) {
            offers_.push(region, ActivePeer::of(*to->session()).reader);
        }
        const Handle& handle = region.handle;
        stand_in_needed_ =
            stand_in_needed_ || (handle.pinned_length < length && handle.pushed_length < length);
    }
    return &region;
}

[[gnu::flatten]] void Engine::start(Peer& to, Transfer& transfer) {
    if (ActivePeer* peer = admit(to, transfer)) {
        peer->transfers.start(transfer);
    }
}

void Engine::start(Peer& to, Atomic& atomic) {
    if (ActivePeer* peer = admit(to, atomic)) {
        peer->atomics.start(atomic);
    }
}

void Engine::abandon(Peer& peer) {
    peers_.activate(peer).abandon();
    directory_.forget_failure(peer); // The progress thread may have found it first.
}

// An idle pass is half of every wait for a message, so it makes no call but the fabric's.
[[gnu::hot]] std::size_t Engine::progress_beyond_rings() {
    ring_passes_left_ = ring_streak;
    if (++passes_ % passes_per_clock_read == 0 || leaving_) [[unlikely]] {
        keep_time();
    }
    const std::size_t count = poll();
    return has_work() || has_callbacks() ? count + act_and_deliver() : count;
}

[[gnu::noinline, gnu::flatten]] std::size_t Engine::act_and_deliver() {
    if (rails_.lone_arrival() != nullptr && deliver_lone_datagram()) {
        return 1;
    }
    const std::size_t count = act();
    return count + deliver();
}

void Engine::progress_for(std::uint8_t tag) {
    std::size_t count = poll();
    count += act();
    count += deliver_first_with(tag);
    // A stand-in that came during this pass has found the program inside, and will not be back soon.
    if (std::exchange(stand_in_called_, false) && count != 0 && stand_in_ != nullptr) {
        stand_in_->expect_work();
    }
}

[[gnu::noinline]] void Engine::keep_time() {
    if (exception_) {
        std::rethrow_exception(exception_);
    }
    host_.report_deaths();
    last_progress_ = context_.fabric.now();
    if (stand_in_ != nullptr) {
        stand_in_->note_polling(last_progress_);
    }
    run_timers(last_progress_);
    if (leaving_) {
        go_on_leaving();
    }
}

void Engine::take_over() {
    ++counters_.thread_takeovers;
    next_sweep_ = {};
}

std::size_t Engine::advance_alone() {
    struct Alone {
        Directory& directory;
        ~Alone() { directory.allow_questions(true); }
    } const alone{directory_};
    directory_.allow_questions(false);
    const std::uint64_t requests_before = counters_.work_requests;
    context_.memory.collect();
    run_timers(context_.fabric.now());
    std::size_t moved = poll();
    moved += act();
    set_messages_aside();
    counters_.thread_requests += counters_.work_requests - requests_before;
    return moved + (scheduler_.has_ready() || rails_.has_news() ? 1 : 0);
}

Engine::Sleep Engine::may_sleep() const {
    Sleep sleep{scheduler_.has_starved() || scheduler_.has_waiters() || budget_.has_demand(),
                scheduler_.next_deadline()};
    if (const auto step = shrinker_.next_step()) {
        sleep.until = std::min(sleep.until.value_or(Time::max()), std::max(*step, next_sweep_));
    }
    return sleep;
}

void Engine::note_exception(std::exception_ptr exception) {
    exception_ = std::move(exception);
}

[[gnu::always_inline]] inline std::size_t Engine::poll() {
    std::size_t count = context_.fabric.has_events() ? handle_events() : 0;
    for (Rail rail = 0; rail < rails_.size(); ++rail) {
        count += rails_.poll(rail);
    }
    return count;
}

inline bool Engine::has_work() const {
    return rails_.has_news() || scheduler_.has_sessions_to_serve();
}

std::size_t Engine::act() {
    const std::size_t count = rails_.has_news() ? take_news() : 0;
    return scheduler_.has_sessions_to_serve() ? count + serve_sessions() : count;
}

[[gnu::noinline]] std::size_t Engine::serve_sessions() {
    const Scheduler::Entry* first_polled = nullptr;
    for (std::size_t polled = 0; polled < sessions_per_pass && scheduler_.has_starved(); ++polled) {
        Scheduler::Entry& starved = scheduler_.next_starved();
        if (&starved == first_polled) {
            break;
        }
        first_polled = first_polled == nullptr ? &starved : first_polled;
        if (ActivePeer::of(starved).poll_reports()) {
            scheduler_.wake(starved);
        }
    }
    const auto is_available = [&](Blocked wanted) {
        return wanted.on == Resource::link_budget ? budget_.has_room() : rails_.has(wanted);
    };
    std::size_t count = 0;
    for (; count < sessions_per_pass && scheduler_.has_waiters(); ++count) {
        Scheduler::Entry* waiter = scheduler_.next_served(is_available);
        if (waiter == nullptr) {
            break;
        }
        serve(ActivePeer::of(*waiter));
    }
    // One that wakes itself waits for the next pass, so that the completion queues are polled in between.
    const Scheduler::Entry* const last = scheduler_.last_ready();
    for (std::size_t served = 0; last != nullptr && served < sessions_per_pass; ++served) {
        Scheduler::Entry* ready = scheduler_.next_ready();
        serve(ActivePeer::of(*ready));
        ++count;
        if (ready == last) {
            break;
        }
    }
    return count;
}

void Engine::serve(ActivePeer& peer) {
    peer.serve();
    if (peer.is_alive()) {
        offers_.send_copies(peer.reader);
        peer.transfers.serve();
        peer.atomics.serve();
    } else if (peer.is_busy()) {
        peer.transfers.fail_all();
        peer.atomics.fail_all();
        offers_.forget(peer.reader);
    }
}

void Engine::run_timers(Time now) {
    if (now >= next_sweep_) {
        sweep(now);
    }
    for (std::size_t count = 0; count < timers_per_pass; ++count) {
        Scheduler::Entry* expired = scheduler_.next_expired(now);
        if (expired == nullptr) {
            break;
        }
        if (ActivePeer& peer = ActivePeer::of(*expired); peer.on_timer(now)) {
            peers_.put_to_sleep(peer);
        }
    }
    if (keeper_.is_link_wanted()) {
        keeper_.make_room(now);
    }
}

void Engine::sweep(Time now) {
    next_sweep_ =
        now + std::max(tick_period, sweep_time_per_link * static_cast<Time::rep>(rails_.links().size()));
    context_.memory.collect();
    context_.memory.set_external(context_.fabric.own_pinned_bytes());
    rings_.sweep(now);
    keeper_.sweep(now);
    scheduler_.wake_first_waiters();
    if (!leaving_) {
        shrinker_.step(now);
    }
}

inline bool Engine::has_callbacks() const {
    return !messages_.empty() || scheduler_.has_deliverable() || !finished_.empty() ||
           directory_.has_notices();
}

std::size_t Engine::deliver() {
    std::size_t count = messages_.empty() ? 0 : deliver_arrivals(callbacks_per_pass);
    if (scheduler_.has_deliverable()) {
        count += deliver_kept(batch);
    }
    if (!finished_.empty() || directory_.has_notices()) {
        count += call_back();
    }
    return count;
}

std::size_t Engine::call_back() {
    std::size_t count = 0;
    for (; count < callbacks_per_pass; ++count) {
        if (directory_.has_notices()) {
            tell_next_notice();
        } else if (!finished_.empty() &&
                   (failures_being_told_ == 0 || finished_.front().status == Status::ok)) {
            Operation& operation = finished_.front();
            finished_.pop_front();
            if (!leaving_) {
                operation.done(operation, operation.status);
            }
        } else {
            break;
        }
    }
    return count;
}

[[gnu::noinline]] void Engine::tell_next_notice() {
    const Directory::Notice notice = directory_.next_notice();
    if (notice.is_failure && !leaving_) {
        ++failures_being_told_;
        host_.peer_failed(*notice.peer, notice.error);
        --failures_being_told_;
    } else if (!notice.is_failure || !is_ending_too(*notice.peer)) {
        context_.log.warn(notice.error); // At teardown, the last messages to the peer may be lost.
    }
}

Snapshot Engine::snapshot() const {
    constexpr std::array link_states{"opening", "open", "draining", "closing", "closed"};
    Snapshot snapshot{last_progress_, passes_};
    for (Rail rail = 0; rail < rails_.size(); ++rail) {
        snapshot.rails_down.push_back(rails_.is_down(rail));
    }
    for (const ActivePeer& peer : peers_.active()) {
        const Outbound& messages = peer.stream().out(wire::Lane::messages);
        PeerSnapshot& shown = snapshot.peers.emplace_back(
            PeerSnapshot{peer.peer().id, name_of(peer.state()), peer.outbox().messages(),
                         messages.next() - messages.released(), peer.transfers.size(), peer.atomics.size(),
                         peer.stream().in(wire::Lane::messages).has_kept(), peer.waiting_since()});
        for (const Link* link : peer.links()) {
            shown.links.push_back({link->route(), link_states.at(static_cast<std::size_t>(link->state())),
                                   link->traits().degraded, link->out_ring() != nullptr,
                                   link->in_ring() != nullptr});
            shown.holds_messages = shown.holds_messages || (link->in_ring() != nullptr &&
                                                            link->in_ring()->may_hold(peer.next_message()));
        }
    }
    return snapshot;
}

} // namespace ibring
