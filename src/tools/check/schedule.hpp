// Which hosts meet when.
#pragma once

#include "tools/check/judgement.hpp"

namespace ibring::check {

/// Pairs of hosts that are tested at the same time, the lower index first. No host is in two.
using Round = std::vector<std::pair<std::size_t, std::size_t>>;

/// Every pair of these hosts once, in the fewest rounds.
std::vector<Round> all_pairs(const std::vector<std::size_t>& hosts);

/// Pairs whose paths look bad and deserve another test, few enough not to crowd each other. Empty at the end.
Round next_retests(const Results& results, const Criteria& criteria);

/// Keeps each path's best speed, since noise only ever slows it, and any fault that it has ever shown.
void merge_retest(std::vector<Measurement>& measurements, std::pair<std::size_t, std::size_t> pair,
                  const std::vector<Measurement>& again);

} // namespace ibring::check
