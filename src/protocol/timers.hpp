// What depends on time: late acknowledgements, keep-alive probes, reconnection and the peer time-out.
// Only sessions with something outstanding are visited.
#pragma once

#include "protocol/connections.hpp"
#include "protocol/core.hpp"

namespace ibring {

template <Fabric F>
class Timers {
public:
    Timers(Core<F>& core, DataPaths<F>& paths, Connections<F>& connections)
        : core_(core), paths_(paths), connections_(connections) {}

    [[gnu::noinline]] void tick() {
        const Time now = core_.fabric.now();
        const Time elapsed = now - core_.now;
        if (elapsed < tick_period) {
            return;
        }
        core_.now = now;
        core_.memory.collect();
        paths_.rings.tick(elapsed);
        for (std::size_t n = std::min(core_.watched.size(), visits_per_tick); n != 0; --n) {
            Session<F>& s = *core_.watched.front();
            if (visit(s)) {
                core_.watched.splice(core_.watched.end(), core_.watched, core_.watched.begin());
            } else {
                s.watched = false;
                core_.watched.pop_front();
            }
        }
    }

private:
    static constexpr std::size_t visits_per_tick = 256;
    static constexpr Time probe_period = std::chrono::seconds(1);
    /// Time spent outside MPI was not spent trying to reach the peer, so a gap counts as this at most.
    static constexpr Time longest_step = std::chrono::milliseconds(500);

    /// False once nothing is left to watch.
    bool visit(Session<F>& s) {
        const Time step = std::min(core_.now - std::exchange(s.last_visit, core_.now), longest_step);
        paths_.sender.refresh(s);
        if (s.state == Session<F>::State::alive && s.announced_leaving && !core_.leaving) {
            connections_.end(s, Session<F>::State::left);
        }
        if (s.state != Session<F>::State::alive) {
            return false;
        }
        const bool waiting = s.depends_on_peer();
        const std::uint64_t traffic = s.next_sequence + s.received.sequence;
        const bool active = std::exchange(s.seen_traffic, traffic) != traffic;
        if (waiting || active) {
            paths_.routes.retry(s);
        }
        acknowledge_late(s);
        keep_alive(s, waiting);
        find_stuck_links(s);
        follow_outage(s, waiting, step);
        const auto has_ring = [](const Link<F>* link) { return link->in || link->out; };
        return waiting || active || s.seen_owing || (s.outage && !s.links.empty()) ||
               std::ranges::any_of(s.links, has_ring);
    }

    /// The sender keeps a copy of each record until then. A reply within a tick makes this unnecessary.
    void acknowledge_late(Session<F>& s) {
        if (s.released.sequence == s.reported.sequence || s.link == nullptr) {
            s.seen_owing.reset();
        } else if (std::exchange(s.seen_owing, s.reported.sequence) == s.reported.sequence) {
            paths_.chores.report(*s.link);
        }
    }

    /// An idle connection never notices that its peer or its path has gone.
    void keep_alive(Session<F>& s, bool waiting) {
        if (!waiting || !core_.capabilities.reconnects || std::exchange(s.seen_acked, s.acked) != s.acked) {
            s.last_probe = core_.now;
        } else if (core_.now - s.last_probe >= probe_period) {
            s.last_probe = core_.now;
            for (Link<F>* link : s.links) {
                if (!link->may_post()) {
                    replace_if_mute(*link);
                } else if (!link->queue.awaits_completion() && link->queue.has_room(Urgency::control)) {
                    link->probe();
                }
            }
        }
    }

    /// Whatever the peer acknowledges, since that may come by another link.
    void find_stuck_links(Session<F>& s) {
        if (core_.now - s.last_stuck_check < probe_period) {
            return;
        }
        s.last_stuck_check = core_.now;
        for (Link<F>* link : s.links) {
            if (!link->traits.completes_remotely && link->queue.awaits_completion()) {
                fail_if_stuck(*link);
            }
        }
    }

    /// iWARP leaves retries to TCP, which takes a quarter of an hour to give up. With exact credits, no
    /// request waits for the peer's CPU, so one that does not complete has lost its path.
    void fail_if_stuck(Link<F>& link) {
        constexpr std::uint64_t least_patience = 5;
        const bool moved = std::exchange(link.seen_retired, link.queue.retired()) != link.queue.retired();
        link.periods_stuck = moved ? 0 : link.periods_stuck + 1;
        if (link.periods_stuck >= std::max<std::uint64_t>(least_patience, core_.settings.peer_timeout / 2)) {
            core_.report_fault(link, {fmt::format("no request has completed for {} s", link.periods_stuck)});
        }
    }

    /// An accepted iWARP link cannot even be probed until the peer speaks. One that we ask for can.
    void replace_if_mute(Link<F>& link) {
        if (2 * (core_.now - link.opened) >= std::chrono::seconds(core_.settings.peer_timeout)) {
            core_.report_fault(link, {"the peer opened a link and never spoke"});
        }
    }

    void follow_outage(Session<F>& s, bool waiting, Time step) {
        const bool linkless = std::ranges::none_of(s.links, &Link<F>::may_post);
        const bool stranded = linkless || paths_.atomics.stranded(s);
        // A first attempt may queue behind thousands of others, or on UCX need the peer's CPU. The fabric
        // says when it has failed.
        const bool first_attempt = !s.outage && std::ranges::any_of(s.routes, &RouteState::connecting);
        if (stranded && waiting && !first_attempt) {
            if (!s.outage) {
                const bool no_route = !paths_.routes.learn(s) || s.routes.empty();
                s.outage = Outage{no_route ? Route{} : s.routes.front().route,
                                  no_route ? "it published no address that this rank can reach"
                                           : "no connection could be made",
                                  false, core_.now};
            }
            s.outage->wasted += step;
        }
        if (!s.outage) {
            return;
        }
        if (!stranded && s.losses_confirmed() && !s.replaying() && s.replayed_chunks == 0) {
            announce_recovery(s);
            s.outage.reset();
        } else if (waiting && s.outage->wasted >= std::chrono::seconds(core_.settings.peer_timeout)) {
            const Outage outage = *s.outage;
            connections_.give_up(
                s, outage.route,
                fmt::format("{}, and {} worked for {} s", outage.cause,
                            linkless ? "no link has" : "the one device that may do its atomics has not",
                            core_.settings.peer_timeout),
                std::string(check_the_path) + "; btl_ibring_peer_timeout allows longer outages");
        }
    }

    /// Once for each rail. A peer that has merely exited never gets this far.
    void announce_recovery(Session<F>& s) {
        const Outage& outage = *s.outage;
        if (!outage.lost_link || core_.leaving ||
            std::exchange(core_.rails[outage.route.local]->warned, true)) {
            return;
        }
        core_.log.warn(
            Error(core_.fabric.rail_name(outage.route.local),
                  fmt::format("the link to {} failed: {}; the job goes on over {}, and nothing was lost",
                              connections_.far_end(s, outage.route), outage.cause,
                              core_.fabric.rail_name(s.link->route.local)),
                  "check this port (ibring-info), its cable and its switch; further failures here are only "
                  "counted, in link_failures"));
    }

    Core<F>& core_;
    DataPaths<F>& paths_;
    Connections<F>& connections_;
};

} // namespace ibring
