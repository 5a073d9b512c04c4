#include "sim/workload/application.hpp"

#include "sim/fabric/check.hpp"
#include "sim/workload/scenario.hpp"

#include <algorithm>

namespace ibring::sim {

Application::Application(Scenario& scenario, Process& rank)
    : process(rank), scenario_(scenario), random_(rank.node.network.random),
      neighbours_(scenario.plan.ranks.size()), arena_(rank) {
    process.on_pass = [this] { return pass(); };
    process.on_message = [this](Peer& from, std::uint8_t tag, Bytes payload) { receive(from, tag, payload); };
    process.on_peer_failed = [this](Peer& failed, const Error& error) { peer_failed(failed, error); };
    const Mix& mix = scenario.plan.mix;
    if (mix.window_transfers + mix.atomics + mix.bad_requests > 0) {
        window_.emplace(process, neighbours_.size());
    }
}

// A peer is added only when it is first needed, so links also come from ranks that were never added.
Peer& Application::peer(PeerId id) {
    Peer*& known = neighbours_[id].peer;
    return *(known = known != nullptr ? known : &process.peer(id));
}

bool Application::pass() {
    scenario_.maybe_leave(*this);
    if (!process.running()) {
        return true;
    }
    bool worked = actions_left_ > 0;
    for (; !offers_to_use_.empty() && arena_.has_room(); worked = true) {
        const auto offer = std::move(offers_to_use_.front());
        offers_to_use_.pop_front();
        use_offer(offer);
    }
    // Mostly keep pace with the network, so that not everything is queued before the first link opens.
    if (pending_.size() > 4 * scenario_.plan.longest_burst) {
        return false;
    }
    for (std::uint64_t burst = random_.skewed(scenario_.plan.longest_burst); burst > 0; --burst) {
        act();
    }
    return worked;
}

PeerId Application::choose_peer() {
    const std::size_t ranks = neighbours_.size();
    const PeerId other = (process.id() + random_.between(1, ranks - 1)) % ranks;
    if (random_.one_in(40)) {
        return random_.below(ranks);
    }
    switch (scenario_.plan.pattern) {
    case Pattern::many_to_one:
        return 0;
    case Pattern::shifting:
        return (process.id() + 1 + actions_left_ / 32 % (ranks - 1)) % ranks;
    default:
        return other;
    }
}

void Application::act() {
    if (actions_left_ == 0) {
        return;
    }
    --actions_left_;
    scenario_.advanced();
    const PeerId to = choose_peer();
    const Mix& mix = scenario_.plan.mix;
    std::uint64_t choice =
        random_.below(mix.messages + mix.rendezvous + mix.window_transfers + mix.atomics + mix.bad_requests);
    const auto chosen = [&choice](std::uint64_t weight) {
        return std::exchange(choice, choice - weight) < weight;
    };
    if (chosen(mix.messages)) {
        send(to, random_payload());
    } else if (chosen(mix.rendezvous)) {
        offer_buffer(to);
    } else if (chosen(mix.window_transfers)) {
        transfer_in_window(to);
    } else if (chosen(mix.atomics)) {
        update_window(to);
    } else {
        ask_for_too_much(to);
    }
    if (random_.one_in(8)) {
        process.progress_for(common_tag);
    }
}

// What a callback may do: call the transport, poll it, and be slow while the rest of the job goes on.
void Application::dawdle() {
    constexpr unsigned deepest = 3;
    if (callback_depth_ == deepest || !random_.one_in(scenario_.plan.busy_callbacks)) {
        return;
    }
    ++callback_depth_;
    // Now and then it only polls, for so long that the sender runs out of room.
    const bool waits = callback_depth_ == 1 && random_.one_in(8);
    for (std::uint64_t steps = waits ? 60 : random_.between(1, 6); steps > 0; --steps) {
        switch (random_.between(waits ? 1 : 0, 2)) {
        case 0:
            act();
            break;
        case 1:
            process.progress();
            break;
        default:
            // Now and then for so long that the thread takes over.
            process.node.network.clock.run_for(random_.up_to(
                random_.one_in(64) ? Time(5ms) : process.node.network.model.timing.latency * 4));
        }
    }
    --callback_depth_;
}

void Application::finish(Operation& operation, Status status) {
    process.check_callback();
    auto entry = pending_.extract(&operation);
    require(!entry.empty(), "rank {} saw `done` for an operation that is not pending", process.id());
    const Pending& pending = entry.mapped();
    process.node.network.trace("rank {} finishes {} #{} to rank {}, status {}", process.id(), pending.what,
                               pending.number, pending.peer, static_cast<int>(status));
    if (status == Status::peer_failed) {
        const Process& other = scenario_[pending.peer].process;
        require(!other.running(), "rank {}'s {} failed, but rank {} lives", process.id(), pending.what,
                pending.peer);
        require(has_given_up(pending.peer) || !scenario_.was_killed(pending.peer),
                "rank {}'s {} failed before it was told of rank {}", process.id(), pending.what,
                pending.peer);
    }
    scenario_.advanced();
    pending.then(status);
    entry = {};
    dawdle();
    process.engine();
}

void Application::peer_failed(Peer& failed, const Error& error) {
    require(!scenario_[failed.id].process.running(), "rank {} gave up a peer that lives: {}", process.id(),
            error.what());
    require(!std::exchange(neighbours_[failed.id].given_up, true), "rank {} gave up rank {} twice",
            process.id(), failed.id);
    scenario_.advanced();
    dawdle();
}

void Application::abandon(PeerId peer_id) {
    process.node.network.trace("rank {} abandons rank {}", process.id(), peer_id);
    neighbours_[peer_id].given_up = true;
    process.engine().abandon(peer(peer_id));
    process.wake();
}

std::string Application::unfinished() const {
    if (!process.running()) {
        return {};
    }
    std::string text;
    if (!pending_.empty()) {
        const auto oldest =
            std::ranges::min_element(pending_, {}, [](const auto& entry) { return entry.second.number; });
        text += fmt::format(" {} operations, the oldest {} #{} to rank {};", pending_.size(),
                            oldest->second.what, oldest->second.number, oldest->second.peer);
    }
    for (PeerId sender = 0; sender < neighbours_.size(); ++sender) {
        if (missing_from(sender) > 0 && scenario_.must_arrive(sender)) {
            text += fmt::format(" {} messages from rank {};", missing_from(sender), sender);
        }
    }
    if (actions_left_ > 0 || (!offers_to_use_.empty() && arena_.has_room())) {
        text += " its own work;";
    }
    return text;
}

void Application::withdraw_all() {
    for (const auto& offer : std::exchange(offers_, {})) {
        process.engine().withdraw(offer->region);
    }
    if (window_) {
        process.engine().withdraw(window_->region);
    }
}

void Application::check_memory() const {
    arena_.check();
    if (window_) {
        window_->check();
    }
}

} // namespace ibring::sim
