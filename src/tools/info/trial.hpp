// Limits bite in many places, so the only true answer to "would a job start?" is to start.
#pragma once

#include "fabric/verbs/discovery/discovery.hpp"

namespace ibring::info {

/// Starts the fabric and the engine on the rails as a rank would. Returns the error that a job would end
/// with, if any. A rail that fails alone leaves `discovery`, which gains a warning.
std::optional<Error> try_start(verbs::Discovery& discovery);

} // namespace ibring::info
