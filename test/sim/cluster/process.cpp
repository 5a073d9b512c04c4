#include "sim/cluster/process.hpp"

#include "sim/cluster/cluster.hpp"
#include "sim/fabric/check.hpp"

namespace ibring::sim {
namespace {

// A real rank spins. Here the passes of an idle one thin out, so that time-outs are cheap to wait for.
constexpr Time shortest_gap = 100ns;
constexpr Time longest_gap = 25ms;
/// The transport reads the clock only once in so many calls.
constexpr int calls_after_long_gap = 8;
constexpr Time long_gap = 500us;

} // namespace

Process::Stack::Stack(Process& process, const ProcessSpec& spec, std::unique_ptr<PageWatch> page_watch)
    : watch(page_watch.get()), fabric(std::make_unique<SimFabric>(process.node, process.settings)),
      memory(fabric.registrar(), process.settings, process.counters, process.log_, spec.pin_limit,
             std::move(page_watch)),
      engine({fabric, memory, process, Receiver{deliver, &process}, process.settings, process.counters,
              process.log_, process.id(), spec.first_sequence, process.node.network.random.next()}) {}

Process::Process(Cluster& cluster, PeerId self, const ProcessSpec& spec)
    : node(cluster.network.add_node(self, spec.ports)), settings(spec.settings), cluster_(cluster),
      log_(make_log()) {
    on_peer_failed = [self](Peer&, const Error& error) {
        violation("rank {} gave up a peer that lives: {}", self, error.what());
    };
    node.registry.budget = spec.pin_limit;
    stack_ = std::make_unique<Stack>(
        *this, spec, settings.cache == CacheMode::off ? nullptr : std::make_unique<PageWatch>());
    if (settings.progress_thread) {
        // Inside a pass, virtual time moves only in a callback, and the gate is open then.
        stack_->helper.emplace(node, stack_->engine, [this] {
            return !doomed_ && (in_pass_ || node.network.clock.now() < paused_until_);
        });
    }
    node.registry.may_fail = true;
    node.wake = [this] { wake(); };
    wake();
}

Process::~Process() {
    end();
}

Log Process::make_log() {
    Log log;
    // Tracing each record would turn the shortest paths off, and a replay would take other steps.
    log.verbosity = node.network.verbose ? Verbosity::transfers : Verbosity::quiet;
    log.write = [this](std::string_view line) { node.network.trace("rank {}: {}", id(), line); };
    log.warn = [this](const Error& warning) {
        node.network.trace("rank {} warns: {}", id(), warning.what());
        warnings.push_back(warning);
    };
    return log;
}

Peer& Process::peer(PeerId other) {
    Peer* found = engine().add_peer(other, cluster_.card_of(other));
    require(found != nullptr, "rank {} has no route to rank {}", id(), other);
    return *found;
}

Engine& Process::engine() {
    if (stack_->helper) {
        stack_->helper->note_entry();
    }
    return stack_->engine;
}

Session* Process::session(PeerId other) {
    const Peer* found = stack_->engine.find_peer(other);
    return found == nullptr ? nullptr : found->session();
}

std::optional<std::vector<std::byte>> Process::card_of(PeerId peer) {
    require(helper() == nullptr || !helper()->is_on_duty(), "rank {}'s thread called its host", id());
    return cluster_.card_of(peer);
}

std::string Process::describe(PeerId peer) {
    require(helper() == nullptr || !helper()->is_on_duty(), "rank {}'s thread called its host", id());
    return fmt::format("rank {0} on node{0}", peer);
}

void Process::check_callback(std::optional<std::uint8_t> tag) const {
    require(!only_tag_ || only_tag_ == tag, "rank {} was called back for more than it asked for", id());
    require(progress_depth_ > 0, "rank {} was called back outside progress", id());
    require(helper() == nullptr || !helper()->is_on_duty(), "rank {} was called back by its thread", id());
    require(!leaving_, "rank {} was called back while leaving", id());
}

void Process::peer_failed(Peer& peer, const Error& error) {
    check_callback();
    node.network.trace("rank {} gives up rank {}: {}", id(), peer.id, error.what());
    on_peer_failed(peer, error);
    engine();
}

void Process::deliver(void* context, Peer& from, std::uint8_t tag, Bytes payload) {
    auto& process = *static_cast<Process*>(context);
    process.check_callback(tag);
    require(address_of(payload.data()) % 8 == 0, "rank {} got a payload that is not aligned", process.id());
    process.on_message(from, tag, payload);
    process.engine();
}

std::size_t Process::progress() {
    ++progress_depth_;
    const auto start =
        busy_time != nullptr ? std::chrono::steady_clock::now() : std::chrono::steady_clock::time_point{};
    const auto outer_tag = std::exchange(only_tag_, std::nullopt);
    const std::size_t events = engine().progress();
    only_tag_ = outer_tag;
    if (busy_time != nullptr && events != 0) {
        *busy_time += std::chrono::steady_clock::now() - start;
    }
    --progress_depth_;
    return events;
}

void Process::progress_for(std::uint8_t tag) {
    ++progress_depth_;
    const auto outer_tag = std::exchange(only_tag_, tag);
    engine().progress_for(tag);
    only_tag_ = outer_tag;
    --progress_depth_;
}

void Process::wake() {
    idle_gap_ = shortest_gap;
    schedule_pass(node.now());
}

void Process::pause(Time span) {
    node.network.trace("rank {} pauses for {} ns", id(), span.count());
    paused_until_ = node.now() + span;
    node.stopped_until = {};
    if (helper() != nullptr) {
        stack_->helper->note_departure();
    }
}

void Process::stop(Time span) {
    pause(span);
    node.stopped_until = paused_until_;
}

void Process::check_nothing_waits() {
    if (helper() == nullptr || !helper()->sleeps_soundly() || doomed_ || node.now() < node.stopped_until ||
        node.now() >= paused_until_) {
        return;
    }
    const Engine::Sleep sleep = stack_->engine.may_sleep();
    const auto has_completions = [](const RailState& rail) { return !rail.completions.empty(); };
    if ((sleep.until && *sleep.until <= node.now() + 10us) ||
        std::ranges::any_of(node.rails, has_completions)) {
        return; // It is about to wake.
    }
    const auto work_done = [&] {
        std::uint64_t done = 0;
        for (PeerId other = 0; other < cluster_.size(); ++other) {
            if (const Session* talking = session(other)) {
                done += talking->stream().out(wire::Lane::messages).next() +
                        talking->stream().out(wire::Lane::control).next();
                for (const Link* link : talking->links()) {
                    done += link->transfers_posted();
                }
            }
        }
        return done + counters.replayed_records;
    };
    const std::uint64_t before = work_done();
    for (PeerId other = 0; other < cluster_.size(); ++other) {
        if (Session* talking = session(other)) {
            talking->wake();
        }
    }
    node.network.trace("rank {} is checked for work", id());
    // A chunk whose registration was refused rightly waits for an earlier chunk, so asking again must not
    // help.
    Registry& registry = node.registry;
    const bool refused_all = registry.refuses_user_memory;
    registry.refuses_user_memory = refused_all || registry.refused_last();
    stack_->engine.advance_alone();
    registry.refuses_user_memory = refused_all;
    require(work_done() <= before, "rank {}'s thread slept while something could advance", id());
    node.interrupt();
}

void Process::schedule_pass(Time due) {
    due = std::max(due, paused_until_);
    if (due >= next_pass_ || in_pass_) {
        return;
    }
    next_pass_ = due;
    node.network.clock.at(due, [this, due] {
        if (due == next_pass_) {
            next_pass_ = Time::max();
            pass();
        }
    });
}

void Process::pass() {
    if (doomed_ || gone()) {
        return end();
    }
    if (const Time free = std::max(node.now(), paused_until_); free > node.network.clock.now()) {
        return schedule_pass(free);
    }
    in_pass_ = true;
    idle_gap_ = std::min(idle_gap_ * 2, longest_gap);
    const std::uint64_t posts = node.posts;
    const bool worked = !leaving_ && on_pass();
    std::size_t events = progress();
    for (int call = 1; call < calls_after_long_gap && idle_gap_ >= long_gap && !leaving_; ++call) {
        events += progress();
    }
    const bool busy = events > 0 || worked || node.posts != posts;
    in_pass_ = false;

    require(counters.pinned_bytes == node.registry.pinned(), "rank {} counts {} bytes pinned, but has {}",
            id(), counters.pinned_bytes, node.registry.pinned());
    if (leaving_ && engine().has_left()) {
        return end();
    }
    if (busy) {
        idle_gap_ = shortest_gap;
        if (node.network.model.device.shared_memory) {
            cluster_.wake_all(); // The network cannot see stores into mapped rings.
        }
    }
    schedule_pass(node.now() + idle_gap_ + node.network.delay());
}

void Process::leave(bool job_is_ending) {
    node.network.trace("rank {} begins leaving", id());
    leaving_ = true;
    stack_->helper.reset();
    engine().begin_leaving(job_is_ending);
    wake();
}

void Process::kill() {
    doomed_ = true;
    paused_until_ = {};
    wake();
}

void Process::end() {
    if (gone()) {
        return;
    }
    node.network.trace("rank {} {}", id(), doomed_ ? "dies" : "ends");
    if (doomed_) {
        node.die();
    }
    stack_.reset();
    require(counters.registrations == counters.deregistrations && counters.pinned_bytes == 0,
            "rank {} ended with {} registrations and {} deregistrations", id(), counters.registrations,
            counters.deregistrations);
}

void Process::replace_pages(std::byte* base, std::size_t length) {
    if (stack_ && stack_->watch != nullptr) {
        node.registry.replace_pages(base, length);
        stack_->watch->report(base, length);
        node.interrupt();
    }
}

} // namespace ibring::sim
