#include "sim/fabric/queue_pair.hpp"

#include "sim/fabric/check.hpp"

#include <algorithm>
#include <cstring>

namespace ibring::sim {

Registry::Key checked_key(Node& node, Rail rail, const Buffer& buffer, Access access) {
    require(buffer.registration != nullptr, "rank {} posted {} bytes without a registration", node.id,
            buffer.length);
    const Registry::Key key = buffer.registration->local_keys[rail];
    if (const char* why =
            node.registry.objection(key, address_of(buffer.data), buffer.length, access, rail)) {
        violation("rank {} posted a local buffer under key {}, but {}", node.id, key, why);
    }
    return key;
}

PostedReceive accept_receive(Node& node, Rail rail, const Receive& receive) {
    node.reserve_completion(rail);
    if (receive.buffer.length == 0) {
        return {receive, 0};
    }
    const Registry::Key key = checked_key(node, rail, receive.buffer, Access::local_write);
    std::memset(receive.buffer.data, 0xdd, std::min<std::size_t>(receive.buffer.length, 128));
    return {receive, key};
}

void QueuePair::open() {
    const Device& device = node.network.model.device;
    state = State::open;
    opened_ = node.network.clock.now();
    node.links[id] = this;
    traits.max_inline = device.max_inline;
    traits.send_depth = node.send_depth;
    traits.max_transfer = device.max_transfer;
    traits.initiator_speaks_first = device.iwarp;
    traits.places_in_order = device.places_in_order;
    traits.completes_remotely = !device.iwarp;
    if (!device.shared_receives && (!traits.initiator || far == this)) {
        receives_.push_back({});
    }
    node.network.trace("rank {} link {} opens to rank {}, rails {}-{}, name {:x}{}", node.id, id, far_node.id,
                       route.local, route.remote, traits.name, traits.initiator ? ", initiator" : "");
    node.report({Event::Kind::connected, far_node.id, route, id, traits});
}

void QueuePair::check_source(Request& request) {
    const Buffer& local = request.local;
    if (request.carries_bytes() && local.length <= traits.max_inline) {
        request.copy.emplace(local.data, local.data + local.length);
    } else if (local.length > 0) {
        const bool sinks_remotely = request.kind == Request::Kind::read && node.network.model.device.iwarp;
        const Access sink = sinks_remotely ? Access::local_write | Access::remote_write : Access::local_write;
        request.local_key =
            checked_key(node, route.local, local, request.carries_bytes() ? Access::local_read : sink);
        ++node.registry.find(request.local_key)->users;
    }
}

void QueuePair::release_source(Request& request) {
    if (request.local_key != 0) {
        --node.registry.find(std::exchange(request.local_key, 0))->users;
    }
}

void QueuePair::post(Request request) {
    static constexpr std::array names{"send", "write", "read", "atomic"};
    Network& network = node.network;
    network.trace("rank {} link {} posts {} of {} bytes, key {} at {:#x}, id {:#x}{}", node.id, id,
                  names[static_cast<std::size_t>(request.kind)], request.local.length, request.remote.key,
                  request.address, request.work.id, request.work.signalled ? ", signalled" : "");
    require(state != State::closed, "rank {} posted on closed link {}", node.id, id);
    require(posted_ - freed_ < traits.send_depth, "rank {} overran link {}'s send queue", node.id, id);
    require(!traits.initiator_speaks_first || traits.initiator || heard_a_send_,
            "rank {} spoke first on link {}, which it accepted", node.id, id);
    require(request.kind == Request::Kind::send || request.local.length <= traits.max_transfer,
            "rank {} posted {} bytes, over the largest transfer", node.id, request.local.length);
    if (request.kind == Request::Kind::atomic) {
        require(network.model.device.atomics && far_node.rails.size() == 1,
                "rank {} posted an atomic to a rail that does not execute them", node.id);
        require(request.local.length == 8, "rank {} posted an atomic that is not 8 bytes long", node.id);
    }
    node.reserve_completion(route.local);
    node.spend(network.model.timing.call);
    ++node.posts;
    request.number = ++posted_;
    if (!request.carries_bytes() && request.work.signalled) {
        unpolled_reads_.push_back(request.number);
    }
    check_source(request);
    if (network.tap && request.carries_bytes()) {
        network.tap(*this, {request.local.data, request.local.length});
    }

    if (state == State::failed) {
        release_source(request);
        report_request(request, WorkStatus::flushed, "flushed");
        return;
    }
    transmit(unfinished_.emplace_back(std::make_shared<Request>(std::move(request))));
}

void QueuePair::post_receive(const Receive& receive) {
    require(!node.network.model.device.shared_receives && state != State::closed,
            "rank {} posted a receive on link {}, which has no queue for it", node.id, id);
    const PostedReceive posted = accept_receive(node, route.local, receive);
    ++unpolled_receives_;
    if (state == State::failed) {
        report_receive(posted, 0, WorkStatus::flushed);
    } else {
        receives_.push_back(posted);
    }
}

void QueuePair::finish(Request& request) {
    if (request.kind == Request::Kind::atomic) {
        std::memcpy(request.local.data, &request.old_value, sizeof request.old_value);
    }
    request.finished = true;
    for (auto next = unfinished_.begin(); next != unfinished_.end();) {
        if ((*next)->finished) {
            release_source(**next);
            report_request(**next, WorkStatus::ok, nullptr);
            next = unfinished_.erase(next);
        } else if (!(*next)->carries_bytes() && node.network.model.device.completions_pass_reads) {
            ++next;
        } else {
            break;
        }
    }
}

void QueuePair::report_request(const Request& request, WorkStatus status, const char* cause) {
    if (request.work.signalled || status != WorkStatus::ok) {
        node.complete(
            route.local,
            {{request.work.id, id, 0, status, cause}, QueuedCompletion::Of::request, this, request.number});
    }
}

void QueuePair::report_receive(const PostedReceive& posted, std::uint32_t length, WorkStatus status) {
    const bool shared = node.network.model.device.shared_receives;
    node.complete(route.local,
                  {{posted.receive.id, id, length, status, status == WorkStatus::ok ? nullptr : "flushed"},
                   shared ? QueuedCompletion::Of::shared_receive : QueuedCompletion::Of::own_receive,
                   this});
}

void QueuePair::polled(const QueuedCompletion& entry) {
    std::size_t& outstanding = node.rails[route.local].outstanding;
    if (entry.of == QueuedCompletion::Of::shared_receive) {
        --outstanding;
    } else if (state == State::closed) {
        return;
    } else if (entry.of == QueuedCompletion::Of::request) {
        newest_polled_ = std::max(newest_polled_, entry.request);
        std::erase(unpolled_reads_, entry.request);
        const std::uint64_t free =
            unpolled_reads_.empty() ? newest_polled_ : std::min(newest_polled_, unpolled_reads_.front() - 1);
        outstanding -= free - std::exchange(freed_, free);
    } else if (entry.completion.id != 0) {
        --outstanding;
        --unpolled_receives_;
    }
}

void QueuePair::stop() {
    Network& network = node.network;
    leave_in_flight();
    for (const auto& request : unfinished_) {
        release_source(*request);
    }
    if (filling_) {
        report_receive(*std::exchange(filling_, std::nullopt), 0, WorkStatus::flushed);
    }
    far->resume();
    if (network.model.device.reports_disconnects) {
        const Time lag = network.model.timing.latency + network.random.skewed(Time(10ms));
        network.clock.after(lag, [this] {
            if (path_works()) {
                far->fail(WorkStatus::flushed, "the peer disconnected");
            }
        });
    }
}

void QueuePair::fail(WorkStatus status, const char* cause) {
    if (state != State::open) {
        return;
    }
    Network& network = node.network;
    network.trace("rank {} link {} fails: {}", node.id, id, cause);
    state = State::failed;
    stop();

    // An error completion says all that there is to say, so the event may be missing then.
    if (status == WorkStatus::flushed || unfinished_.empty() ||
        (status == WorkStatus::unreachable && network.random.one_in(2))) {
        network.clock.after(network.delay(), [this, cause] {
            if (state == State::failed) {
                node.report({Event::Kind::link_failed, far_node.id, route, id, traits, cause});
            }
        });
    }
    for (const auto& request : std::exchange(unfinished_, {})) {
        report_request(*request, std::exchange(status, WorkStatus::flushed), std::exchange(cause, "flushed"));
    }
    for (const PostedReceive& posted : std::exchange(receives_, {})) {
        report_receive(posted, 0, WorkStatus::flushed);
    }
}

void QueuePair::close() {
    node.network.trace("rank {} closes link {}", node.id, id);
    require(targets == 0, "rank {} closed link {} while {} of its targets live", node.id, id, targets);
    if (std::exchange(state, State::closed) == State::open) {
        stop();
    }
    unfinished_.clear();
    receives_.clear();

    RailState& rail = node.rails[route.local];
    rail.outstanding -= posted_ - freed_ + unpolled_receives_;
    if (node.network.model.device.purges_completions) {
        std::erase_if(rail.completions, [this](const QueuedCompletion& entry) {
            return entry.queue_pair == this && entry.of != QueuedCompletion::Of::shared_receive;
        });
    }
    rail.show_completions(); // A device has written all of a link's completions by the time that it is
                             // closed.
    std::erase_if(node.events, [this](const Event& event) { return event.link == id; });
    node.links.erase(id);
    node.connector->closed(*this);
}

} // namespace ibring::sim
