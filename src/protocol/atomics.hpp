// Fetch-and-add and compare-and-swap.
//
// A device's atomics are not atomic against a CPU's or another device's. So every update of a word goes
// through one agent: the owner's rail 0 if it can, and otherwise the owner's CPU. An origin that cannot
// reach that rail asks the owner, who passes the operation to it over a link to itself.
#pragma once

#include "protocol/core.hpp"
#include "protocol/offers.hpp"
#include "protocol/routes.hpp"
#include "protocol/sender.hpp"

#include <atomic>

namespace ibring {

template <Fabric F>
class Atomics {
public:
    Atomics(Core<F>& core, Sender<F>& sender, Routes<F>& routes, Offers<F>& offers)
        : core_(core), sender_(sender), routes_(routes), offers_(offers) {}

    void start(Session<F>& s, Atomic& atomic) {
        AtomicJob& job = s.atomics.emplace_back();
        job.atomic = &atomic;
        job.operands = atomic.operands;
        job.address = atomic.remote;
        if (!read_handle(core_, job.handle, atomic.handle, atomic.remote, width) ||
            atomic.remote % width != 0) {
            s.atomics.pop_back();
            warn_of_refusal(core_, s, atomic.remote, width);
            core_.finish(atomic, Status::refused);
            return;
        }
        submit(s, job);
    }

    void advance(Session<F>& s) {
        auto job = s.atomics.begin();
        for (std::size_t n = 0; n < active_jobs && job != s.atomics.end(); ++n) {
            if (job->flight == Flight::landed) {
                std::uint64_t old = 0;
                std::memcpy(&old, job->result.data(), width);
                job = conclude(s, job, Status::ok, old);
            } else if (job->flight == Flight::lost) {
                job = conclude(s, job, Status::unknown, 0);
            } else {
                launch(s, *job++);
            }
        }
    }

    /// Whether an atomic waits for a link to the one device that may execute it.
    bool stranded(Session<F>& s) const {
        return !s.atomics.empty() && !s.atomics.front().by_message && device_link(s) == nullptr;
    }

    /// False if the record is malformed.
    bool on_request(Session<F>& s, Bytes payload) {
        const auto request = wire::take<wire::AtomicRequest>(payload);
        if (!request || request->kind > static_cast<std::uint64_t>(AtomicKind::compare_swap)) {
            return false;
        }
        const AtomicOperands operands{static_cast<AtomicKind>(request->kind), request->value,
                                      request->compare};
        const auto* offer = offers_.permit(s, request->offer, request->address, width, RegionUse::window);
        if (offer == nullptr || request->address % width != 0) {
            offers_.refuse(s, request->request);
        } else if (Session<F>* self = offer->whole ? loopback() : nullptr) {
            AtomicJob& job = self->atomics.emplace_back();
            job.client = &s.peer;
            job.request = request->request;
            job.operands = operands;
            job.address = request->address;
            job.handle = offer->handle;
            job.window = offer->whole.share();
            submit(*self, job);
        } else {
            const std::uint64_t old = execute(operands, *reinterpret_cast<std::uint64_t*>(request->address));
            sender_.send_control(s, wire::Kind::reply, wire::Reply{request->request, wire::Reply::done, old});
        }
        return true;
    }

    /// False if no atomic awaits this reply.
    bool on_reply(Session<F>& s, const wire::Reply& reply) {
        const auto job = std::ranges::find_if(
            s.atomics, [&](const AtomicJob& j) { return j.by_message && j.request == reply.request; });
        if (job == s.atomics.end()) {
            return false;
        }
        if (reply.outcome == wire::Reply::refused) {
            warn_of_refusal(core_, s, job->address, width);
        }
        conclude(s, job,
                 reply.outcome == wire::Reply::done      ? Status::ok
                 : reply.outcome == wire::Reply::refused ? Status::refused
                                                         : Status::unknown,
                 reply.value);
        return true;
    }

    /// The peer is gone, and its links are closed.
    void fail_all(Session<F>& s) {
        while (!s.atomics.empty()) {
            conclude(s, s.atomics.begin(), Status::peer_failed, 0);
        }
    }

private:
    static constexpr std::uint32_t width = sizeof(std::uint64_t);
    static constexpr std::size_t active_jobs = 16;

    static std::uint64_t execute(const AtomicOperands& operands, std::uint64_t& word) {
        if (operands.kind == AtomicKind::fetch_add) {
            return std::atomic_ref(word).fetch_add(operands.value);
        }
        std::uint64_t old = operands.compare;
        std::atomic_ref(word).compare_exchange_strong(old, operands.value);
        return old;
    }

    /// Our way to the peer's rail 0, if both devices do atomics.
    RouteState* device_route(Session<F>& s) const {
        if (!core_.capabilities.atomics || !routes_.learn(s) || s.card->terms.atomics == 0) {
            return nullptr;
        }
        const auto found = std::ranges::find(s.routes, 0, [](const RouteState& r) { return r.route.remote; });
        return found == s.routes.end() ? nullptr : &*found;
    }

    static Link<F>* device_link(const Session<F>& s) {
        const auto found = std::ranges::find_if(
            s.links, [](const Link<F>* l) { return l->route.remote == 0 && l->may_post(); });
        return found == s.links.end() ? nullptr : *found;
    }

    /// This rank's session with itself, if its own device executes the atomics on its pinned windows.
    Session<F>* loopback() const {
        Session<F>* self = core_.capabilities.atomics ? &core_.session(core_.peer(core_.self)) : nullptr;
        return self != nullptr && device_route(*self) != nullptr ? self : nullptr;
    }

    void submit(Session<F>& s, AtomicJob& job) {
        core_.wake(s);
        if (s.state != Session<F>::State::alive) {
            fail_all(s);
        } else if (RouteState* route =
                       job.handle.pinned_length == job.handle.length ? device_route(s) : nullptr) {
            routes_.want(s, *route);
            if (s.atomics.size() <= active_jobs) {
                launch(s, job);
            }
        } else {
            // As a numbered record it survives a lost link, and is executed once.
            job.by_message = true;
            job.request = ++core_.last_request;
            ++core_.counters.message_atomics;
            routes_.want_any(s);
            sender_.send_control(s, wire::Kind::atomic_request,
                                 wire::AtomicRequest{job.request, job.handle.offer, job.address,
                                                     job.operands.value, job.operands.compare,
                                                     static_cast<std::uint64_t>(job.operands.kind)});
        }
    }

    void launch(Session<F>& s, AtomicJob& job) {
        Link<F>* link = job.by_message || job.flight != Flight::grounded ? nullptr : device_link(s);
        if (link == nullptr || !link->queue.has_room_for_transfer()) {
            return;
        }
        auto target = core_.target_of(*link, job.handle.key);
        if (!target) {
            return;
        }
        job.result = Lease(core_.pools(*link).small);
        if (job.result) {
            ++core_.counters.atomics;
            link->queue.atomic({job.result.data(), width, job.result.registration()}, job.address,
                               job.operands, {.target = std::move(*target), .flight = &job.flight});
        }
    }

    std::pmr::list<AtomicJob>::iterator conclude(Session<F>& s, std::pmr::list<AtomicJob>::iterator job,
                                                 Status status, std::uint64_t old) {
        if (job->atomic != nullptr) {
            job->atomic->result = old;
            core_.finish(*job->atomic, status);
        } else {
            const wire::Reply reply{job->request,
                                    status == Status::ok ? wire::Reply::done : wire::Reply::unknown, old};
            sender_.send_control(core_.session(*job->client), wire::Kind::reply, reply);
        }
        return s.atomics.erase(job);
    }

    Core<F>& core_;
    Sender<F>& sender_;
    Routes<F>& routes_;
    Offers<F>& offers_;
};

} // namespace ibring
