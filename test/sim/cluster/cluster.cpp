#include "sim/cluster/cluster.hpp"

namespace ibring::sim {

Process& Cluster::add(const ProcessSpec& spec) {
    Process& process = *processes_.emplace_back(std::make_unique<Process>(*this, size(), spec));
    cards_.push_back(process.engine().card());
    return process;
}

const std::vector<std::byte>& Cluster::card_of(PeerId rank) const {
    return cards_[rank < cards_.size() ? rank : 0];
}

void Cluster::wake_all() {
    for (const auto& process : processes_) {
        process->wake();
    }
}

void Cluster::run_for(Time span) {
    wake_all();
    network.clock.run_for(span);
}

bool Cluster::run_until(const std::function<bool()>& reached, Time limit) {
    wake_all();
    const Time deadline = network.clock.now() + limit;
    while (!reached()) {
        if (!network.clock.step(deadline)) {
            return false;
        }
    }
    return true;
}

} // namespace ibring::sim
