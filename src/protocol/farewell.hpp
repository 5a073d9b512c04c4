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
    Farewell(Core<F>& core, DataPaths<F>& paths) : core_(core), paths_(paths) {}

    void begin() {
        core_.leaving = true;
        for (Session<F>& s : core_.sessions) {
            pending_.push_back({&s, Step::send_backlog, core_.fabric.now()});
        }
    }

    void advance() {
        const Time now = core_.fabric.now();
        pending_.remove_if([&](Goodbye& goodbye) { return finished(goodbye, now); });
    }

    [[nodiscard]] bool done() const { return pending_.empty(); }

private:
    enum class Step { send_backlog, await_landing, await_notice };

    struct Goodbye {
        Session<F>* session;
        Step step;
        Time last_hope; ///< When waiting last had a point.
    };

    /// How long to wait for a peer that has probably exited without being able to say so.
    static constexpr Time linger = std::chrono::seconds(2);

    bool finished(Goodbye& goodbye, Time now) {
        Session<F>& s = *goodbye.session;
        paths_.sender.refresh(s);
        if (s.state != Session<F>::State::alive || s.announced_leaving) {
            return true;
        }
        const bool owes_data = goodbye.step != Step::await_notice && s.depends_on_peer();
        if (s.links.empty() && !owes_data) {
            return true;
        }
        // Where probes work, a link that stays up proves that the peer is there, however slow.
        const bool peer_is_there = core_.capabilities.reconnects && !s.links.empty();
        if (owes_data && peer_is_there) {
            goodbye.last_hope = now;
        }
        const bool blind = owes_data && !core_.capabilities.reconnects;
        if (now - goodbye.last_hope >
            (blind ? Time(std::chrono::seconds(core_.settings.peer_timeout)) : linger)) {
            return true;
        }
        if (owes_data && (s.has_backlog() || s.links.empty())) {
            goodbye.step = Step::send_backlog;
            return false;
        }
        return take_step(goodbye, s, owes_data);
    }

    bool take_step(Goodbye& goodbye, Session<F>& s, bool owes_data) {
        const auto all = [&](auto test) { return std::ranges::all_of(s.links, test); };
        const auto has_room = [](const Link<F>* link) { return link->queue.has_room(Urgency::report); };
        const auto completed = [](const Link<F>* link) {
            return !link->queue.awaits_completion() && !link->fault;
        };
        if (goodbye.step == Step::send_backlog && owes_data) {
            // Each link's room may be the last in a shared completion queue, so they go one by one.
            for (Link<F>* link : s.links) {
                if (link->hello_sent && link->flushed_through != s.next_sequence + link->credits_spent) {
                    if (!has_room(link)) {
                        return false;
                    }
                    flush(*link);
                }
            }
            goodbye.step = Step::await_landing;
        }
        if (goodbye.step != Step::await_notice) {
            if (owes_data && !all(completed)) {
                return false;
            }
            for (Link<F>* link : s.links) {
                if (link->peer_hello && !link->said_goodbye) {
                    if (!has_room(link)) {
                        return false;
                    }
                    link->said_goodbye = true;
                    paths_.chores.try_report(*link);
                }
            }
            goodbye.step = Step::await_notice;
        }
        return all(completed);
    }

    /// Posts a request whose completion proves that all before it have landed.
    static void flush(Link<F>& link) {
        link.flushed_through = link.session.next_sequence + link.credits_spent;
        if (link.traits.completes_remotely || !link.peer_hello) {
            link.queue.probe();
        } else {
            link.queue.read(link.mailbox.scratch(), link.peer_hello->mailbox, link.peer_mailbox);
        }
    }

    Core<F>& core_;
    DataPaths<F>& paths_;
    std::list<Goodbye> pending_;
};

} // namespace ibring
