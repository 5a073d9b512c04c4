// Reaching into another process's memory, as its adapter would.
#pragma once

#include "adapter/request.hpp"

namespace model {

/// Whether the target allows a read, a long write or an atomic.
bool is_permitted(Subnet& net, const Endpoint& target, const Request& request);

/// Moves the next slice of a read or a long write, or does an atomic. False if nothing could be done now.
bool move_some(Engine& engine, const Endpoint& target, Request& request);

/// Tells a packet's sender that it was accepted.
void acknowledge(Subnet& net, const Packet& packet);

/// A stopped process's adapter goes on working, so the sender does that work: it places and acknowledges the
/// packets that it has sent there. It cannot, if the process was stopped inside the model.
void stand_in(Engine& engine, const Endpoint& target, const Endpoint& sender);

} // namespace model
