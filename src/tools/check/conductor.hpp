// The course of a check: member 0 gives the orders, and the others follow them.
#pragma once

#include "tools/check/judgement.hpp"
#include "tools/check/member.hpp"

namespace ibring::check {

/// On member 0. `progress` is told of each step, in words.
Results conduct(Team& team, Member& self, const Criteria& criteria,
                const std::function<void(const std::string&)>& progress);

/// On member 0, against member 1. Both must have rails.
std::vector<Traits> conduct_tuning(Team& team, Member& self);

/// On member 0: lets the others return from `follow_orders`.
void dismiss(Team& team);

void follow_orders(Team& team, Member& self);

} // namespace ibring::check
