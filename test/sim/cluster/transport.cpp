#include "sim/cluster/transport.hpp"

template class ibring::Transport<ibring::sim::SimFabric>;
