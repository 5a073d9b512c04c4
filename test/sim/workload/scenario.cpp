#include "sim/workload/scenario.hpp"

#include "sim/fabric/check.hpp"
#include "sim/workload/audit.hpp"

#include <algorithm>

namespace ibring::sim {

Scenario::Scenario(std::uint64_t seed, bool verbose)
    : planning_(seed), plan(planning_), cluster_(plan.model, planning_.next()),
      random_(cluster_.network.random), fates_(plan.ranks.size(), Fate::stays) {
    Network& network = cluster_.network;
    network.verbose = verbose;
    network.trace("{}", plan.describe());
    network.tap = [this](const QueuePair&, Bytes bytes) {
        if (bytes.size() <= 256) {
            overheard_[random_.below(overheard_.size())].assign(bytes.begin(), bytes.end());
        }
    };
    for (const ProcessSpec& spec : plan.ranks) {
        applications_.push_back(std::make_unique<Application>(*this, cluster_.add(spec)));
    }
    schedule_faults();
}

Scenario::~Scenario() = default;

Bytes Scenario::overheard() {
    return overheard_[random_.below(overheard_.size())];
}

Application& Scenario::anyone() {
    return *applications_[random_.below(applications_.size())];
}

void Scenario::advanced() {
    Clock& clock = cluster_.network.clock;
    last_step_ = clock.now();
    for (++steps_; !faults_.empty() && faults_.begin()->first <= steps_; faults_.erase(faults_.begin())) {
        const Time delay = random_.skewed(plan.model.timing.latency * 8);
        disturbed_until_ = std::max(disturbed_until_, clock.now() + delay);
        clock.after(delay, std::move(faults_.begin()->second));
    }
}

void Scenario::schedule_faults() {
    const std::uint64_t steps = 2 * plan.actions * plan.ranks.size() * plan.phases;
    const auto schedule = [&](std::uint64_t count, const std::function<void()>& fault) {
        for (; count > 0; --count) {
            faults_.emplace(random_.below(steps), fault);
        }
    };
    schedule(plan.link_faults, [this] { break_something(); });
    schedule(plan.deaths, [this] { kill_someone(); });
    schedule(plan.pauses, [this] {
        const Time span = random_.up_to(plan.longest_pause);
        disturbed_until_ = std::max(disturbed_until_, cluster_.network.clock.now() + span);
        Process& process = anyone().process;
        random_.one_in(3) ? process.stop(span) : process.pause(span);
        for (int checks = 0; checks < 4; ++checks) {
            cluster_.network.clock.after(random_.skewed(span), [&process] { process.check_nothing_waits(); });
        }
    });
    schedule(plan.early_leavers, [this] {
        Process& process = anyone().process;
        if (fates_[process.id()] == Fate::stays) {
            fates_[process.id()] = Fate::told_to_leave;
            process.wake();
        }
    });
}

// Outages are far shorter than peer_timeout, so none excuses giving a peer up.
void Scenario::break_something() {
    Node& node = anyone().process.node;
    if (random_.one_in(2) && !node.links.empty()) {
        const auto link =
            std::next(node.links.begin(), static_cast<std::ptrdiff_t>(random_.below(node.links.size())));
        link->second->fail(WorkStatus::unreachable, "the queue pair failed");
        // While the other process is stopped, its end stays open to whatever is still on the wire.
        if (random_.one_in(2)) {
            cluster_[link->second->far_node.id].stop(random_.up_to(1s));
        }
    } else {
        const auto rail = static_cast<Rail>(random_.below(node.rails.size()));
        const Time duration = random_.up_to(random_.pick<Time>({100us, 20ms, 3s}));
        node.cut(rail, duration, !random_.one_in(3));
    }
    // A second fault often strikes while the first is being repaired.
    if (random_.one_in(3)) {
        const Time delay = random_.up_to(plan.model.timing.latency * 30);
        cluster_.network.clock.after(delay, [this] { break_something(); });
    }
}

void Scenario::kill_someone() {
    Process& victim = anyone().process;
    if (fates_[victim.id()] != Fate::stays || !victim.running()) {
        return;
    }
    fates_[victim.id()] = Fate::killed;
    victim.kill();
    for (const auto& application : applications_) {
        if (random_.one_in(3)) {
            cluster_.network.clock.after(random_.skewed(Time(10s)), [&survivor = *application, &victim] {
                if (survivor.process.running() && victim.gone()) {
                    survivor.abandon(victim.id());
                }
            });
        }
    }
}

void Scenario::maybe_leave(Application& application) {
    if (fates_[application.process.id()] == Fate::told_to_leave) {
        application.process.leave();
    }
}

// A rank that leaves waits only so long, and does not repair links for it.
bool Scenario::must_arrive(PeerId sender) const {
    const bool unhindered = !plan.loses_links() && (plan.pauses == 0 || plan.longest_pause <= 10ms) &&
                            plan.model.mischief.lost_handshakes == 0;
    return fates_[sender] == Fate::stays || (fates_[sender] == Fate::told_to_leave && unhindered);
}

std::string Scenario::unfinished() const {
    std::string text;
    for (const auto& application : applications_) {
        const Process& process = application->process;
        if (const std::string waits = application->unfinished(); !waits.empty()) {
            text += fmt::format("\n  rank {} waits for{}", process.id(), waits);
        } else if (fates_[process.id()] != Fate::stays && !process.gone()) {
            text += fmt::format("\n  rank {} has not left", process.id());
        }
    }
    return text;
}

Time Scenario::patience() const {
    return plan.calm() ? Time(1s) : 3 * std::chrono::seconds(Settings{}.peer_timeout);
}

void Scenario::settle(Time longest_wait) {
    Clock& clock = cluster_.network.clock;
    cluster_.wake_all();
    last_step_ = clock.now();
    for (Time slice = 20us;; slice += slice / 4) {
        const std::uint64_t steps_before = steps_;
        clock.run_for(slice);
        if (steps_ != steps_before) {
            slice = 20us;
            continue;
        }
        const std::string waiting = unfinished();
        if (waiting.empty() && clock.now() >= disturbed_until_) {
            return;
        }
        require(clock.now() < std::max(last_step_, disturbed_until_) + longest_wait, "the job is stuck:{}",
                waiting);
    }
}

void Scenario::check_credits() {
    const Time deadline = cluster_.network.clock.now() + patience();
    for (const auto& sender : applications_) {
        for (const auto& receiver : applications_) {
            while (sender->process.running() && receiver->process.running()) {
                const std::string problem = unsettled_credits(sender->process, receiver->process);
                if (problem.empty()) {
                    break;
                }
                require(cluster_.network.clock.now() < deadline, "from rank {} to rank {}, {}",
                        sender->process.id(), receiver->process.id(), problem);
                cluster_.network.clock.run_for(50ms);
            }
        }
    }
}

void Scenario::tear_down() {
    constexpr Time latest_exit = 50ms;
    for (const auto& application : applications_) {
        if (application->process.running()) {
            application->withdraw_all();
        }
    }
    disturbed_until_ = cluster_.network.clock.now() + latest_exit;
    for (const auto& application : applications_) {
        const Time delay = random_.skewed(latest_exit);
        cluster_.network.clock.after(delay, [this, &process = application->process] {
            if (fates_[process.id()] == Fate::stays) {
                fates_[process.id()] = Fate::told_to_leave;
                process.wake();
            }
        });
    }
    settle(plan.calm() ? 3s : patience()); // The acknowledgement of a goodbye can always be lost.
}

Outcome Scenario::run() {
    Clock& clock = cluster_.network.clock;
    const Time start = clock.now();
    for (std::uint64_t phase = 0; phase < plan.phases; ++phase) {
        for (const auto& application : applications_) {
            const bool leads = (application->process.id() == phase % plan.ranks.size());
            const bool one_talks = plan.pattern == Pattern::one_to_many;
            application->grant(!one_talks ? plan.actions : leads ? plan.actions * plan.ranks.size() : 0);
        }
        settle(patience());
        clock.run_for(random_.skewed(Time(4s)));
    }
    faults_.clear();
    settle(patience());
    cluster_.network.model.mischief.stopped_clocks = false;
    check_credits();
    tear_down();

    Outcome outcome{{}, clock.now() - start, random_.next()};
    for (const auto& application : applications_) {
        application->check_memory();
        for (const CounterInfo& counter : counter_table) {
            outcome.totals.*counter.field += application->process.counters.*counter.field;
        }
    }
    return outcome;
}

} // namespace ibring::sim
