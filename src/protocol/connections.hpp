// The life of links and sessions: opening, losing a link, and giving a peer up.
#pragma once

#include "memory/pin_limit.hpp"
#include "protocol/data_paths.hpp"

namespace ibring {

template <Fabric F>
class Connections {
public:
    using State = typename Session<F>::State;

    Connections(Core<F>& core, DataPaths<F>& paths) : core_(core), paths_(paths) {}

    std::size_t handle_events() {
        std::size_t count = 0;
        for (; auto event = core_.fabric.next_event(); ++count) {
            handle(*event);
            core_.memory.set_external(core_.fabric.own_pinned_bytes());
        }
        return count;
    }

    void handle_faults() {
        while (!core_.faulty_links.empty()) {
            Link<F>* link = core_.find_link(core_.faulty_links.back());
            core_.faulty_links.pop_back();
            if (link != nullptr && !link->closed) {
                paths_.completions.poll_until_empty(link->route.local); // The real cause may be there.
                lose(*link, *link->fault, true);
            }
        }
    }

    /// The peer has closed its end of a link. Ours must be closed before the record is acknowledged.
    void on_link_lost(Session<F>& s, std::uint64_t name) {
        // An accepting end takes writes before it has heard that the link is open, and they raise no event.
        core_.fabric.confirm(s.peer.id, name);
        handle_events();
        const auto link = std::ranges::find(s.links, name, [](const Link<F>* l) { return l->traits.name; });
        if (link != s.links.end()) {
            lose(**link, {"the peer's end of the link failed"}, false);
        }
    }

    /// Ends the session with an error for the host, now or when it next needs the peer.
    void give_up(Session<F>& s, Route route, const std::string& cause, const std::string& remedy) {
        if (s.state != State::alive) {
            return;
        }
        ++core_.counters.peer_failures;
        core_.failed_peers.emplace_back(
            &s.peer, Error(core_.fabric.rail_name(route.local),
                           fmt::format("cannot reach {}: {}", far_end(s, route), cause), remedy));
        end(s, State::failed);
    }

    /// Closes the links and completes every operation. Records that have arrived are still delivered.
    void end(Session<F>& s, State state) {
        s.state = state;
        while (!s.links.empty()) {
            close(*s.links.back());
        }
        // A peer that has left did not want what it never received.
        while (!s.messages.empty()) {
            core_.finish(s.messages.pop(), state == State::left ? Status::ok : Status::peer_failed);
        }
        s.control.clear();
        s.retained.clear();
        s.replay = s.retained.end();
        s.outage.reset();
        paths_.transfers.fail_all(s);
        paths_.atomics.fail_all(s);
        paths_.offers.forget(s);
        core_.trace(Verbosity::connections, s, "{}", state == State::left ? "has left" : "is given up");
    }

    /// Records take the nearest link, but do not leave one that works for one that is still opening.
    void choose_link(Session<F>& s) {
        const auto best = std::ranges::min_element(s.links, {}, [](const Link<F>* l) {
            return std::pair(!l->carries_records(), Routes<F>::rank_of(*l));
        });
        Link<F>* chosen = best == s.links.end() ? nullptr : *best;
        if (s.link != nullptr && s.link != chosen) {
            paths_.rings.give_back(*s.link);
        }
        s.link = chosen;
        paths_.sender.update_express(s);
    }

    /// "rank 3 on node17 (mlx5_0:1)"
    std::string far_end(Session<F>& s, Route route) {
        const std::string who = core_.host.describe(s.peer.id);
        return paths_.routes.learn(s)
                   ? fmt::format("{} ({})", who, core_.fabric.remote_rail_name(s.card->address, route.remote))
                   : who;
    }

    /// Frees what closed links and rings held. No callback may be running, and no receive be queued.
    void bury() {
        for (const LinkId id : core_.closed_links) {
            core_.links.erase(id);
        }
        core_.closed_links.clear();
        core_.closed_rings.clear();
    }

    /// For the very end: stops the device from touching any of our memory.
    void close_all() noexcept {
        for (auto& [id, link] : core_.links) {
            if (!link->closed) {
                disconnect(*link);
            }
        }
    }

private:
    void handle(const Event& event) {
        switch (event.kind) {
        case Event::Kind::connected:
            open(event);
            break;
        case Event::Kind::connect_failed:
            note_refusal(core_.session(core_.peer(event.peer)), event);
            break;
        case Event::Kind::link_failed:
            if (Link<F>* link = core_.find_link(event.link)) {
                core_.report_fault(*link, {event.cause, event.remedy});
            }
            break;
        case Event::Kind::rail_down:
            core_.rails[event.route.local]->down = true;
            for (Session<F>& s : core_.sessions) {
                for (Link<F>* link : s.links) {
                    if (link->route.local == event.route.local) {
                        core_.report_fault(*link, {event.cause});
                    }
                }
            }
            break;
        case Event::Kind::memory_wanted:
            core_.memory.evict_cache();
            break;
        case Event::Kind::link_wanted:
            break;
        case Event::Kind::rail_up:
            core_.rails[event.route.local]->down = false;
            break;
        }
    }

    void open(const Event& event) {
        Session<F>& s = core_.session(core_.peer(event.peer));
        if (Link<F>* stale = s.link_on(event.route)) {
            lose(*stale, stale->fault.value_or(LinkFault{"the peer replaced the link"}), true, false);
        }
        RailPools& pools = *core_.rails[event.route.local];
        Lease slot = s.state == State::alive ? Lease(pools.slots) : Lease();
        if (!slot) {
            core_.fabric.close(event.link);
            paths_.completions.poll_until_empty(event.route.local);
            note_shortage(s, event.route,
                          "no pinned memory is left for a link: " + core_.memory.last_refusal(),
                          std::string(raise_pin_limit));
            return;
        }
        auto& entry = core_.links[event.link];
        entry.reset(
            new Link<F>{.session = s,
                        .queue = {core_.fabric, event.link, event.traits, core_.settings.signal_interval,
                                  pools.room, core_.counters, &core_.heap},
                        .mailbox = {std::move(slot), core_.random() | 1},
                        .id = event.link,
                        .route = event.route,
                        .traits = event.traits,
                        .opened = core_.fabric.now(),
                        .ring_price = core_.settings.ring_threshold});
        Link<F>& link = *entry;
        s.links.push_back(&link);
        ++pools.links;
        if (!paths_.completions.provide_receives(link)) {
            close(link);
            note_shortage(s, event.route,
                          "no receive buffers or completion-queue entries are left for a link",
                          std::string(raise_pin_limit) + ", or raise btl_ibring_cq_size");
            return;
        }
        ++core_.counters.connections;
        begin_introductions(link);
        paths_.routes.note_connected(s, event.route);
        choose_link(s);
        core_.wake(s);
        core_.trace(Verbosity::connections, s,
                    "connected on {} to its rail {}: inline {}, largest transfer {}, {} placement",
                    core_.fabric.rail_name(event.route.local), event.route.remote, event.traits.max_inline,
                    event.traits.max_transfer, event.traits.places_in_order ? "ordered" : "unordered");
    }

    void begin_introductions(Link<F>& link) {
        Session<F>& s = link.session;
        // A peer without a shared queue has no buffer for our hello until it has said its own.
        const bool peer_ready = paths_.routes.learn(s) && s.card->terms.shared_receives != 0;
        const bool either_may_begin =
            peer_ready && core_.capabilities.shared_receives && !link.traits.initiator_speaks_first;
        if (!either_may_begin && !link.traits.initiator) {
            return;
        }
        link.window = peer_ready ? s.card->terms.receive_window : 0;
        // A hello that finds the queue of a computing peer empty would hold up one-sided operations behind
        // it. So it waits for the first record.
        link.hello_deferred = either_may_begin && s.next_sequence == core_.first_sequence;
        if (!link.hello_deferred) {
            link.chores = peer_ready ? send_hello : send_greeting;
            paths_.chores.run(link);
        }
    }

    /// This rank could not equip a new link. Another may do, or the shortage may pass, so it is an outage.
    void note_shortage(Session<F>& s, Route route, const std::string& cause, const std::string& remedy) {
        if (s.state != State::alive || !core_.capabilities.reconnects) {
            give_up(s, route, cause, remedy);
            return;
        }
        // Only the peer may be waiting for the link, and it cannot know the cause.
        if (!std::exchange(warned_of_shortage_, true)) {
            core_.log.warn(Error(core_.fabric.rail_name(route.local),
                                 fmt::format("a link to {} was closed again: {}", far_end(s, route), cause),
                                 remedy));
        }
        note_refusal(s, {.route = route, .cause = cause});
    }

    void note_refusal(Session<F>& s, const Event& event) {
        core_.trace(Verbosity::connections, s, "no connection on {}: {}",
                    core_.fabric.rail_name(event.route.local), event.cause);
        paths_.routes.note_failed(s, event.route, {});
        if (s.state != State::alive || !s.links.empty()) {
            return;
        }
        if (event.final || !core_.capabilities.reconnects) {
            give_up(s, event.route, event.cause, event.remedy.empty() ? check_the_path : event.remedy);
            return;
        }
        if (!s.outage) {
            s.outage = Outage{event.route, event.cause, false, core_.now};
        }
        paths_.routes.want_all(s);
        core_.watch(s);
    }

    void lose(Link<F>& link, LinkFault fault, bool tell_peer, bool reconnect = true) {
        Session<F>& s = link.session;
        paths_.sender.refresh(s);
        // A peer that has heard our goodbye closes without saying its own.
        if (s.announced_leaving || link.said_goodbye) {
            end(s, State::left);
            return;
        }
        core_.trace(Verbosity::connections, s, "lost the link on {}: {}",
                    core_.fabric.rail_name(link.route.local), fault.cause);
        ++core_.counters.link_failures;
        if (!fault.remedy.empty() || !core_.capabilities.reconnects) {
            if (fault.remedy.empty() && !s.depends_on_peer()) {
                s.unreported_loss = Outage{link.route, std::move(fault.cause)};
                end(s, State::failed);
            } else {
                give_up(s, link.route, fault.cause, fault.remedy.empty() ? check_the_path : fault.remedy);
            }
            return;
        }
        close(link);
        const Time lasted = core_.now - link.opened;
        // An iWARP link that never spoke was more likely replaced, while its initiator computed, than broken.
        const bool worth_a_warning = link.heard || !link.traits.initiator_speaks_first;
        if (!s.outage || (worth_a_warning && !s.outage->lost_link)) {
            s.outage = Outage{link.route, std::move(fault.cause), worth_a_warning, core_.now,
                              s.outage ? s.outage->wasted : Time{}};
        } else if (link.opened >= s.outage->began && s.links.empty()) {
            // Links that open and then carry nothing must not keep a job waiting for ever.
            s.outage->wasted += std::clamp<Time>(lasted, tick_period, std::chrono::seconds(5));
        }
        // Anything unacknowledged may have been on this link, our own acknowledgements included.
        s.replay = s.retained.begin();
        for (Link<F>* other : s.links) {
            core_.schedule(*other, send_report);
        }
        if (tell_peer) {
            ++s.losses_untold;
            paths_.sender.send_control(s, wire::Kind::link_lost, wire::LinkLost{link.traits.name});
        }
        paths_.sender.update_express(s);
        if (reconnect) {
            paths_.routes.note_failed(s, link.route, lasted);
            paths_.routes.want_all(s);
        }
        core_.wake(s);
    }

    void close(Link<F>& link) {
        Session<F>& s = link.session;
        paths_.rings.give_back(link);
        disconnect(link);
        paths_.completions.forget(link);
        if (link.in) {
            paths_.rings.dismantle(link);
        }
        --core_.pools(link).links;
        core_.closed_links.push_back(link.id);
        std::erase(s.links, &link);
        choose_link(s);
    }

    void disconnect(Link<F>& link) {
        link.closed = true;
        link.queue.drop_targets();
        link.peer_mailbox = {};
        for (auto* ring : {&link.out, &link.returning}) {
            if (*ring) {
                (*ring)->target = {};
            }
        }
        core_.fabric.close(link.id);
    }

    Core<F>& core_;
    DataPaths<F>& paths_;
    bool warned_of_shortage_ = false;
};

} // namespace ibring
