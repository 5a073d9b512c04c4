// Making links. The model keeps what a connector's user can see: either end may hear first, late or never.
#pragma once

#include "sim/fabric/node.hpp"

namespace ibring::sim {

void request_link(Node& node, Node& far_node, Route route);

} // namespace ibring::sim
