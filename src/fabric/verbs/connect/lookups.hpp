// Rations one rail's address look-ups. The kernel waits a second for a RoCE neighbour that does not answer,
// and the service thread with it; dead hosts, or a dead uplink, must not hold up the other handshakes.
#pragma once

#include "fabric/verbs/discovery/gid.hpp"
#include "ibring/fabric.hpp"

#include <map>
#include <set>

namespace ibring::verbs {

class Lookups {
public:
    [[nodiscard]] bool allows(const Gid& address, Time now) const {
        const auto failed = failed_at_.find(address);
        return heard_.contains(address) || (now >= paused_until_ && (failed == failed_at_.end() ||
                                                                     now >= failed->second + address_pause));
    }

    void note_failure(const Gid& address, Time start, Time end) {
        if (end - start > slow) {
            paused_until_ = end + rail_pause;
            failed_at_[address] = end;
            heard_.clear();
        }
    }

    void note_heard(const Gid& address) { heard_.insert(address); }

private:
    static constexpr Time slow = std::chrono::milliseconds(200);
    static constexpr Time rail_pause = std::chrono::seconds(2);
    /// Longer, so that a dead host does not take every turn.
    static constexpr Time address_pause = std::chrono::seconds(4);

    Time paused_until_{};
    std::map<Gid, Time> failed_at_;
    std::set<Gid> heard_; ///< Since the last slow failure.
};

} // namespace ibring::verbs
