// Tells Open MPI that a get, put or atomic is over.
#pragma once

#include "mca/requests.hpp"

#include <string_view>

namespace ibring::mca {

/// Calls Open MPI's function with one of its status codes. The caller does not hold the module's lock.
void tell(const RdmaCallback& callback, int status);

/// Ends the job over a failure, unless the operation is part of a message and the peer is known to be dead.
/// `operation` is for the error, as in "a read from". The caller holds the module's lock.
void complete(const RdmaCallback& callback, std::string_view operation, Status status, bool of_message);

} // namespace ibring::mca
