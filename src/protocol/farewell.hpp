// Teardown. Each peer is first given everything that was sent to it, and is then told that this rank is
// leaving, so that it takes the end of the links for what it is. Neither step needs the peer's CPU.
#pragma once

#include "protocol/connections.hpp"
#include "protocol/core.hpp"

#include <list>

namespace ibring {

template <Fabric F>
class Farewell {
public:
    Farewell(Core<F>& core, DataPaths<F>& paths, Connections<F>& connections)
        : core_(core), paths_(paths), connections_(connections) {}

    void begin() {
        core_.leaving = true;
        for (Session<F>& s : core_.sessions) {
            pending_.push_back({&s, false, core_.fabric.now()});
        }
    }

    void advance() {
        const Time now = core_.fabric.now();
        pending_.remove_if([&](Goodbye& goodbye) { return finished(goodbye, now); });
    }

    [[nodiscard]] bool done() const { return pending_.empty(); }

private:
    struct Goodbye {
        Session<F>* session;
        bool delivered; ///< All that was sent has landed.
        Time since;     ///< When the present step began.
    };

    /// How long to spend on telling a peer, which may have exited without being able to say so.
    static constexpr Time linger = std::chrono::seconds(2);

    bool finished(Goodbye& goodbye, Time now) {
        Session<F>& s = *goodbye.session;
        paths_.sender.refresh(s);
        if (s.state != Session<F>::State::alive || s.announced_leaving) {
            return true;
        }
        if (!goodbye.delivered) {
            if (s.depends_on_peer() && !has_landed(s)) {
                give_up_if_blind(s, now - goodbye.since);
                return false;
            }
            goodbye = {&s, true, now};
        }
        return has_been_told(s) || now - goodbye.since > linger;
    }

    /// Where links can be probed, the timers decide as they always do, and a slow peer is waited for.
    void give_up_if_blind(Session<F>& s, Time waited) {
        if (!core_.capabilities.reconnects && waited > std::chrono::seconds(core_.settings.peer_timeout)) {
            connections_.give_up(
                s, {}, "it has not taken the last messages of this rank, which is finalizing",
                "receive every message before MPI_Finalize, or raise btl_ibring_peer_timeout");
        }
    }

    static bool completed(const Link<F>* link) { return !link->queue.awaits_completion() && !link->fault; }

    static bool has_landed(Session<F>& s) {
        if (s.has_backlog() || s.links.empty()) {
            return false;
        }
        for (Link<F>* link : s.links) {
            // A replay takes no new number, but it does take a credit.
            const std::pair sent(s.next_sequence, link->credits_spent);
            if (link->hello_sent && link->probed_after != sent) {
                if (!link->queue.has_room(Urgency::report)) {
                    return false;
                }
                link->probed_after = sent;
                link->probe();
            }
        }
        return std::ranges::all_of(s.links, completed);
    }

    bool has_been_told(Session<F>& s) {
        for (Link<F>* link : s.links) {
            if (link->peer_hello && !link->said_goodbye) {
                if (!link->queue.has_room(Urgency::control)) {
                    return false;
                }
                link->said_goodbye = true;
                paths_.chores.try_report(*link);
                if (!link->traits.completes_remotely) {
                    link->probe();
                }
            }
        }
        return std::ranges::all_of(s.links, completed);
    }

    Core<F>& core_;
    DataPaths<F>& paths_;
    Connections<F>& connections_;
    std::list<Goodbye> pending_;
};

} // namespace ibring
