// Set-up, and the life of links as the protocol sees it.
#include "fabric/verbs/fabric.hpp"

#include "fabric/verbs/connect/service.hpp"
#include "fabric/verbs/discovery/system.hpp"

#include <algorithm>
#include <utility>

namespace ibring::verbs {
namespace {

constexpr Time last_receive_patience = std::chrono::milliseconds(100);

Capabilities capabilities_of(const Hardware& hardware) {
    const LocalPort& first = hardware.rails.front();
    Capabilities capabilities{.rails = hardware.rails.size(),
                              .key_size = key_size,
                              .completion_capacity = first.completion_capacity,
                              .shared_receives = first.receives != nullptr,
                              .atomics = true,
                              .max_inline = first.max_inline,
                              .reconnects = true};
    for (const LocalPort& rail : hardware.rails) {
        capabilities.completion_capacity =
            std::min(capabilities.completion_capacity, rail.completion_capacity);
        capabilities.atomics = capabilities.atomics && rail.adapter.capabilities.atomics;
        capabilities.max_inline = std::min(capabilities.max_inline, rail.max_inline);
        if (rail.is_iwarp()) {
            capabilities.read_sink_access = Access::local_write | Access::remote_write;
        }
    }
    return capabilities;
}

} // namespace

VerbsFabric::VerbsFabric(const Discovery& discovery, const Settings& settings, Log log, PeerId self)
    : log_(std::move(log)), hardware_(discovery, settings), wakeup_(hardware_, handover_),
      registrar_(hardware_), address_(describe(discovery, host_identity())),
      capabilities_(capabilities_of(hardware_)) {
    if (ibv_is_fork_initialized() == IBV_FORK_DISABLED) {
        log_.warn(Error("",
                        "another library has already registered memory, so on this kernel fork() or system() "
                        "may corrupt messages",
                        "set RDMAV_FORK_SAFE=1 in the job's environment, or use Linux 5.13 or later"));
    }
    for (Rail rail = 0; rail < hardware_.rails.size(); ++rail) {
        inboxes_[rail].queue = hardware_.rails[rail].completions.get();
    }
    service_ = std::make_unique<Service>(Connector::Services{hardware_, handover_, log_, self}, address_);
}

VerbsFabric::~VerbsFabric() = default;

std::size_t VerbsFabric::own_pinned_bytes() const {
    return service_->pinned_bytes();
}

std::vector<Route> VerbsFabric::routes(Bytes address) const {
    const auto peer = decode_address(address);
    return peer ? find_routes(address_, *peer) : std::vector<Route>{};
}

std::string VerbsFabric::remote_rail_name(Bytes address, Rail rail) {
    const auto peer = decode_address(address);
    return peer && rail < peer->ports.size() ? peer->ports[rail].name : "an unknown port";
}

void VerbsFabric::connect(PeerId peer, Bytes address, Route route) {
    handover_.order(
        {Order::Kind::connect, 0, peer, route, find_paths(address_, decode_address(address).value(), route)});
}

void VerbsFabric::confirm(PeerId peer, std::uint64_t name) {
    collect_notices();
    handover_.raise();
    for (const auto& [id, link] : links_) {
        if (link->peer == peer && link->traits.name == name && !link->heard) {
            note_heard(*link);
        }
    }
}

std::optional<Event> VerbsFabric::next_event() {
    collect_notices();
    while (events_.empty() && !notices_.empty()) {
        Event notice = std::move(notices_.front());
        notices_.pop_front();
        interpret(std::move(notice));
    }
    if (events_.empty()) {
        return std::nullopt;
    }
    Event event = std::move(events_.front());
    events_.pop_front();
    if (!events_.empty() || !notices_.empty()) {
        handover_.raise();
    }
    return event;
}

void VerbsFabric::collect_notices() {
    for (Notice& notice : handover_.take_notices()) {
        if (!notice.link) {
            notices_.push_back(std::move(notice.event));
            continue;
        }
        Link& link = *(links_[notice.link->id] = std::move(notice.link));
        auto& by_queue_pair = inboxes_[link.route.local].by_queue_pair;
        by_queue_pair[link.queue_pair->qp_num] = by_queue_pair[link.receiver()->qp_num] = &link;
    }
}

void VerbsFabric::raise(Event notice) {
    notices_.push_back(std::move(notice));
    handover_.raise();
}

void VerbsFabric::interpret(Event notice) {
    if (notice.kind != Event::Kind::connected && notice.kind != Event::Kind::link_failed) {
        events_.push_back(std::move(notice));
        return;
    }
    const auto found = links_.find(notice.link);
    if (found == links_.end()) {
        return;
    }
    if (notice.kind == Event::Kind::connected) {
        announce(*found->second);
    } else {
        fail(*found->second, std::move(notice.cause));
    }
}

/// Other news has overtaken the handshake's last message, and proves as much.
void VerbsFabric::note_heard(Link& link) {
    link.heard = true;
    raise({.kind = Event::Kind::connected, .link = link.id});
    handover_.order({Order::Kind::confirm, link.id});
}

void VerbsFabric::announce(Link& link) {
    if (!std::exchange(link.announced, true)) {
        link.heard = true;
        events_.push_back({Event::Kind::connected, link.peer, link.route, link.id, link.traits});
    }
}

void VerbsFabric::fail(Link& link, std::string cause) {
    if (!link.announced) {
        // The peer may have been told that its sends arrived. If there were any, the protocol must get them.
        stop(link);
        if (!link.heard) {
            destroy(link);
            return;
        }
        announce(link);
    }
    if (!std::exchange(link.failed, true)) {
        events_.push_back(
            {Event::Kind::link_failed, link.peer, link.route, link.id, link.traits, std::move(cause)});
    }
}

void VerbsFabric::refused(Link& link, int error) {
    // Were the queue pair left running, later requests would arrive with this one missing.
    stop(link);
    raise({.kind = Event::Kind::link_failed,
           .link = link.id,
           .cause = passing_error("", "post a request", error).cause()});
}

void VerbsFabric::close(LinkId id) {
    if (const auto found = links_.find(id); found != links_.end()) {
        stop(*found->second);
        destroy(*found->second);
        std::erase_if(events_, [&](const Event& event) { return event.link == id; });
    }
}

/// Ends the link's work, and saves its completions, which some drivers discard with the queue pair.
void VerbsFabric::stop(Link& link) {
    const LocalPort& local = hardware_.rails[link.route.local];
    if (!std::exchange(link.stopped, true)) {
        ibv_qp_attr to{};
        to.qp_state = IBV_QPS_ERR;
        const bool stopping = ibv_modify_qp(link.receiver(), &to, IBV_QP_STATE) == 0;
        if (link.twin) {
            ibv_modify_qp(link.queue_pair.get(), &to, IBV_QP_STATE);
        }
        // A device that does not send the event is waited for once, and again only after it has sent one.
        const bool expected = stopping && local.receives && local.adapter.reports_last_receive;
        if (!handover_.await_last_receive(link.id, expected ? last_receive_patience : Time{}) && expected) {
            local.adapter.reports_last_receive = false;
        }
    }
    stash_all(inboxes_[link.route.local]);
}

void VerbsFabric::destroy(Link& link) {
    Inbox& inbox = inboxes_[link.route.local];
    const LinkId id = link.id;
    const std::array numbers{link.queue_pair->qp_num, link.receiver()->qp_num};
    {
        const std::lock_guard lock(hardware_.rails[link.route.local].numbering);
        link.queue_pair.reset();
        link.twin.reset();
        stash_all(inbox); // Other drivers flush only now.
    }
    for (const std::uint32_t number : numbers) {
        inbox.by_queue_pair.erase(number);
    }
    inbox.recent_queue_pair = no_queue_pair;
    links_.erase(id);
    handover_.order({Order::Kind::closed, id});
}

} // namespace ibring::verbs
