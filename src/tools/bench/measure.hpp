// Turns exchanges into results. Every rank calls these together; rank 0 gets the answer.
#pragma once

#include "tools/bench/exchange.hpp"
#include "tools/bench/probe.hpp"
#include "tools/bench/result.hpp"

namespace ibring::bench {

/// Connects the pairs, and sees whether ibring carries their messages.
Job meet(Pair pair, const CounterProbe& probe, std::vector<std::string> components);

/// Warms up, then takes samples until the plan's time is over.
Result measure(const Case& what, const Plan& plan, Pair pair, const CounterProbe& probe);

} // namespace ibring::bench
