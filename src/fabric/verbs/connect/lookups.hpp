// Rations one rail's address look-ups. The kernel waits a second for a RoCE neighbour that does not answer,
// and the calling thread with it; dead hosts, or a dead uplink, must not hold up the other peers.
#pragma once

#include "fabric/verbs/discovery/gid.hpp"
#include "ibring/fabric.hpp"

#include <algorithm>
#include <map>
#include <set>

namespace ibring::verbs {

class Lookups {
public:
    /// An address that keeps failing is paused for twice as long each time, up to `longest_pause`.
    explicit Lookups(Time longest_pause = address_pause) : longest_pause_(longest_pause) {}

    [[nodiscard]] bool allows(const Gid& address, Time now) const {
        const auto failed = failures_.find(address);
        return heard_.contains(address) ||
               (now >= paused_until_ && (failed == failures_.end() || now >= failed->second.until));
    }

    void note_failure(const Gid& address, Time start, Time end) {
        if (end - start > slow) {
            paused_until_ = end + rail_pause;
            Pause& pause = failures_[address];
            pause.length = std::clamp(2 * pause.length, address_pause, longest_pause_);
            pause.until = end + pause.length;
            heard_.clear();
        }
    }

    void note_heard(const Gid& address) { heard_.insert(address); }

private:
    static constexpr Time slow = std::chrono::milliseconds(200);
    static constexpr Time rail_pause = std::chrono::seconds(2);
    /// Longer, so that a dead host does not take every turn.
    static constexpr Time address_pause = std::chrono::seconds(4);

    struct Pause {
        Time length{};
        Time until{};
    };

    Time longest_pause_;
    Time paused_until_{};
    std::map<Gid, Pause> failures_;
    std::set<Gid> heard_; ///< Since the last slow failure.
};

} // namespace ibring::verbs
