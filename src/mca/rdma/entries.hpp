// The BTL's entries for ob1's rendezvous and osc/rdma's windows. Each function fills in its part of the
// table.
#pragma once

#include "mca/opal.hpp"

namespace ibring::mca {

void install_registration(Btl& btl);
void install_transfers(Btl& btl);
void install_atomics(Btl& btl);

} // namespace ibring::mca
