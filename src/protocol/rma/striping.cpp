#include "protocol/rma/striping.hpp"

#include <algorithm>

namespace ibring {

Link* main_link(const Session& session) {
    if (session.carrier() != nullptr) {
        return session.carrier();
    }
    const auto found = std::ranges::find_if(session.links(), &Link::takes_transfers);
    return found == session.links().end() ? nullptr : *found;
}

Link* link_for_stripe(const Session& session, std::uint64_t chunk, std::uint64_t remaining,
                      const RailShares& launched) {
    Link* best = main_link(session);
    const auto finish_time = [](const Link* link, std::uint64_t bytes) {
        return static_cast<double>(link->transfer_bytes() + bytes) / std::max(link->route().megabits, 1U);
    };
    // A path that drops large packets is not to be trusted with its nominal speed.
    const auto usable = [sound = best != nullptr && !best->traits().degraded](const Link* link) {
        return link->takes_transfers() && !(sound && link->traits().degraded);
    };
    // Among equals, the one that has had least: chunks that end together would favour the first.
    const auto cost = [&](const Link* link) {
        return std::pair(finish_time(link, chunk), launched[link->route().local]);
    };
    for (Link* link : session.links()) {
        if (usable(link) && cost(link) < cost(best)) {
            best = link;
        }
    }
    for (Link* link : session.links()) {
        if (usable(link) && link->transfer_bytes() == 0 && best->transfer_bytes() != 0 &&
            finish_time(link, chunk) <= finish_time(best, remaining)) {
            return link;
        }
    }
    return best;
}

} // namespace ibring
