// Which link carries a chunk.
#pragma once

#include "protocol/peer/session.hpp"

namespace ibring {

/// Bytes of one transfer, by local rail.
using RailShares = std::array<std::uint64_t, max_rails>;

/// The link for all that is too short to stripe: the one that records take, if there is one. Null if no link
/// takes transfers.
Link* main_link(const Session& session);

/// The link that would finish the chunk first, unless that leaves a slower one idle that could finish it
/// before the `remaining` bytes of the transfer end. With every link kept busy, rails share a transfer by
/// speed.
Link* link_for_stripe(const Session& session, std::uint64_t chunk, std::uint64_t remaining,
                      const RailShares& launched);

} // namespace ibring
