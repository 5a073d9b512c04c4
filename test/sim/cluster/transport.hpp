// The real protocol on the simulated fabric, compiled once.
#pragma once

#include "protocol/transport.hpp"
#include "sim/fabric/fabric.hpp"

namespace ibring {

extern template class Transport<sim::SimFabric>;

namespace sim {
using SimTransport = Transport<SimFabric>;
}

} // namespace ibring
