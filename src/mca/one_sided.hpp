// Registration, get, put and atomics: ob1's rendezvous and osc/rdma's windows.
#pragma once

#include "mca/opal.hpp"

namespace ibring::mca {

void install_one_sided(Btl& btl);

} // namespace ibring::mca
