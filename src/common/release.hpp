#pragma once

#include <string>

namespace ibring {

/// The version and the commit, as in "0.2.0 (commit 1a2b3c4d5e)". A function, so that a commit recompiles one
/// file.
std::string release_name();

} // namespace ibring
