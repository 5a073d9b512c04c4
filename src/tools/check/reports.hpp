// The three forms of ibring-check's answer.
#pragma once

#include "tools/check/judgement.hpp"

namespace ibring::check {

std::string as_table(const Results& results, const Verdict& verdict);
std::string as_json(const Results& results, const Verdict& verdict);
/// A heat map of bandwidth for each rail.
std::string as_svg(const Results& results, const Verdict& verdict);

/// "PASSED: ..." or "FAILED: ...", as one line without its end.
std::string summary(const Results& results, const Verdict& verdict);

} // namespace ibring::check
