// A job: processes on one network, and the cards that they have published.
#pragma once

#include "sim/cluster/process.hpp"

namespace ibring::sim {

class Cluster {
public:
    explicit Cluster(const Model& model = {}, std::uint64_t seed = 0) : network(model, seed) {}

    /// Ranks are numbered in the order added.
    Process& add(const ProcessSpec& spec = {});
    Process& operator[](PeerId rank) { return *processes_.at(rank); }
    [[nodiscard]] std::size_t size() const { return processes_.size(); }
    /// A rank that was never added has rank 0's card, and must stay silent.
    [[nodiscard]] const std::vector<std::byte>& card_of(PeerId rank) const;

    void wake_all();
    void run_for(Time span);
    /// False if `limit` passes first.
    [[nodiscard]] bool run_until(const std::function<bool()>& reached, Time limit = 1s);

    Network network;

private:
    std::vector<std::unique_ptr<Process>> processes_;
    std::vector<std::vector<std::byte>> cards_;
};

} // namespace ibring::sim
