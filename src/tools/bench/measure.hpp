// Turns exchanges into results. Every rank calls these together; rank 0 gets the answer.
#pragma once

#include "tools/bench/exchange.hpp"
#include "tools/bench/probe.hpp"
#include "tools/bench/result.hpp"

namespace ibring::bench {

/// Connects the pairs, and sees whether ibring carries their messages.
Job meet(Pair pair, const CounterProbe& probe, std::vector<std::string> components);

/// Times one case, in batches of rounds. Its arguments must outlive it.
class Sampler {
public:
    Sampler(const Case& what, const Plan& plan, Pair pair, const CounterProbe& probe)
        : case_(what), plan_(plan), pair_(pair), probe_(probe) {}

    [[nodiscard]] const Case& what() const { return case_; }

    /// Takes samples until the plan's time is over. The first call warms up before.
    Result measure();

private:
    void run(double seconds, std::size_t least);
    void run_batch(std::size_t count);
    [[nodiscard]] std::vector<std::uint64_t> read_counters() const;

    Case case_;
    const Plan& plan_;
    Pair pair_;
    const CounterProbe& probe_;
    std::unique_ptr<Exchange> exchange_;
    std::size_t batch_ = 1;
    std::vector<double> rounds_;
    std::vector<std::uint64_t> counted_;
};

} // namespace ibring::bench
