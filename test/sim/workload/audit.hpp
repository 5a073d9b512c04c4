// Looks inside the transports of a job that has fallen quiet.
#pragma once

#include "sim/cluster/process.hpp"

namespace ibring::sim {

/// What keeps `sender` from having its whole window and ring at `receiver` again; empty if nothing.
std::string unsettled_credits(Process& sender, Process& receiver);

} // namespace ibring::sim
