// What a link says about itself: its hello, its rings, and credits that found no record to ride on.
#pragma once

#include "protocol/core.hpp"
#include "protocol/sender.hpp"

namespace ibring {

template <Fabric F>
class Chores {
public:
    Chores(Core<F>& core, Sender<F>& sender) : core_(core), sender_(sender) {}

    /// Does the link's chores as far as credits allow. A report needs none, so it never waits for the rest.
    void run(Link<F>& link) {
        for (const Chore chore : {send_greeting, send_hello, offer_ring, recall_ring, return_ring}) {
            if ((link.chores & chore) != 0) {
                if (!attempt(link, chore)) {
                    break;
                }
                link.chores &= ~chore;
            }
        }
        if ((link.chores & send_report) != 0 && try_report(link)) {
            link.chores &= ~send_report;
        }
    }

    /// Tells the peer our credits, now if possible.
    [[gnu::noinline]] void report(Link<F>& link) {
        if (!link.closed && !try_report(link)) {
            core_.schedule(link, send_report);
        }
    }

    bool try_report(Link<F>& link) {
        if (!link.peer_hello || !link.queue.has_room(Urgency::report)) {
            return false;
        }
        const bool leaving = link.said_goodbye; // Teardown awaits that report's completion.
        Session<F>& s = link.session;
        s.reported = s.released;
        link.reposted_reported = link.reposted;
        const wire::Report report{s.released.sequence, link.reposted, leaving ? 1U : 0U, 0};
        link.queue.write(link.mailbox.stage(report, link.peer_hello->salt), link.peer_hello->mailbox,
                         link.peer_mailbox, leaving);
        core_.counters.credit_updates += leaving ? 0 : 1;
        return true;
    }

private:
    bool attempt(Link<F>& link, Chore chore) {
        switch (chore) {
        case send_greeting:
            if (!link.queue.has_room(Urgency::control)) {
                return false;
            }
            link.queue.send({}, false);
            return true;
        case send_hello: {
            const Settings& settings = core_.settings;
            const wire::Hello hello{
                link.mailbox.address(), link.mailbox.salt(), link.own_window,
                static_cast<std::uint32_t>(settings.max_rings == 0 ? 0 : settings.ring_size)};
            link.hello_sent =
                say(link, wire::Kind::hello, {wire::bytes_of(hello), core_.key_bytes(link.mailbox.key())});
            return link.hello_sent;
        }
        case offer_ring:
            return say(
                link, wire::Kind::ring_offer,
                {wire::bytes_of(link.in->offer), core_.key_bytes(link.in->memory.registration().remote_key)});
        case recall_ring:
            return say(link, wire::Kind::ring_recall, {});
        default:
            return give_back_ring(link);
        }
    }

    /// Also declines an offer. The mirror stays pinned until the writes before this send have completed.
    bool give_back_ring(Link<F>& link) {
        const wire::RingReturn body{link.returning ? link.returning->writer.end_sequence() : 0};
        const bool sent =
            say(link, wire::Kind::ring_return, {wire::bytes_of(body)}, link.returning.has_value());
        if (sent && link.returning) {
            link.queue.hold_behind_last(
                {.pin = std::move(link.returning->mirror), .target = std::move(link.returning->target)});
            link.returning.reset();
        }
        return sent;
    }

    bool say(Link<F>& link, wire::Kind kind, const Payload& payload, bool signalled = false) {
        return sender_.post_to_queue(link, kind, 0, 0, payload, Urgency::control, signalled);
    }

    Core<F>& core_;
    Sender<F>& sender_;
};

} // namespace ibring
