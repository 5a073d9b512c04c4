// Sending and receiving messages, and progress: the entries that a small message meets.
#pragma once

#include "mca/module.hpp"

namespace ibring::mca {

/// Fills in btl_sendi, btl_send and the progress function.
void install_messages(Module& module);

/// Passes a message to whichever part of Open MPI has registered for its tag. `module` is the Module.
void deliver_message(void* module, Peer& from, std::uint8_t tag, Bytes payload);

} // namespace ibring::mca
