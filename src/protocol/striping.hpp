// Where a transfer is cut, and which link carries each chunk.
#pragma once

#include "ibring/settings.hpp"
#include "protocol/session.hpp"

#include <algorithm>

namespace ibring {

/// A source's first chunk is pinned before anyone asks, and is small, so that the wire starts early.
inline constexpr std::size_t first_chunk_size = 128 * kib;

/// With both sides pinned and one way to go, nothing is gained by splitting.
template <Fabric F>
std::uint64_t longest_chunk(const Session<F>& s, const TransferJob& job, std::size_t chunk_size, bool keyed) {
    const bool whole = keyed && job.local && s.routes.size() <= 1 && !s.outage;
    // A fresh transfer starts small, so that the wire does not wait for a long registration.
    const std::uint64_t ramp = job.local || job.transfer.length <= chunk_size
                                   ? chunk_size
                                   : std::max<std::uint64_t>(first_chunk_size, job.opened);
    // Where a link is judged by how long its requests take, none may take long on a healthy one.
    const std::uint64_t most = s.link->traits.completes_remotely ? UINT32_MAX : 16 * mib;
    std::uint64_t longest = whole ? most : std::min<std::uint64_t>({most, chunk_size, ramp});
    for (const Link<F>* link : s.links) {
        longest = std::min<std::uint64_t>(longest, link->traits.max_transfer);
    }
    return longest;
}

/// The link that would finish the chunk first, unless that leaves a slower one idle that could finish it
/// before the transfer ends. With every link kept busy, rails share a transfer by speed.
template <Fabric F>
Link<F>* link_for_chunk(const Session<F>& s, const TransferJob& job, const Chunk& chunk) {
    const auto finish_time = [](const Link<F>* link, std::uint64_t bytes) {
        return static_cast<double>(link->transfer_bytes + bytes) / std::max(link->route.megabits, 1U);
    };
    const auto usable = [&](const Link<F>* link) {
        return link->may_post() && (job.transfer.length > first_chunk_size || link == s.link);
    };
    // Among equals, the one that has had least: chunks that end together would favour the first.
    const auto cost = [&](const Link<F>* link) {
        return std::pair(finish_time(link, chunk.length), job.launched[link->route.local]);
    };
    Link<F>* best = nullptr;
    for (Link<F>* link : s.links) {
        if (usable(link) && (best == nullptr || cost(link) < cost(best))) {
            best = link;
        }
    }
    for (Link<F>* link : s.links) {
        if (usable(link) && link->transfer_bytes == 0 && best->transfer_bytes != 0 &&
            finish_time(link, chunk.length) <= finish_time(best, job.transfer.length - chunk.offset)) {
            return link;
        }
    }
    return best;
}

} // namespace ibring
