// Set-up, and the life of links as the protocol sees it.
#include "fabric/verbs/fabric.hpp"

#include "fabric/verbs/connect/service.hpp"
#include "fabric/verbs/discovery/system.hpp"

#include <sys/random.h>

#include <algorithm>
#include <cassert>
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
                              .reconnects = true,
                              .max_links = hardware.max_links};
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

std::uint32_t random_queue_key() {
    auto key = static_cast<std::uint32_t>(monotonic_now().count());
    if (std::uint32_t random = 0; getrandom(&random, sizeof random, 0) == sizeof random) {
        key = random;
    }
    return key & 0x7fffffff; // The upper half is for privileged users.
}

} // namespace

VerbsFabric::VerbsFabric(const Discovery& discovery, Log log, PeerId self)
    : log_(std::move(log)), hardware_(discovery), wakeup_(hardware_, handover_), registrar_(hardware_),
      liveness_(!hardware_.settings.disable.liveness),
      address_(describe(discovery, host_identity(), host_address(discovery))),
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
    address_.liveness_port = liveness_.port();
    if (address_.connector == ConnectorChoice::ud) {
        address_.queue_key = random_queue_key();
        start_datagrams();
    }
    service_ =
        std::make_unique<Service>(Connector::Services{hardware_, handover_, liveness_, log_, self}, address_);
    if (!hardware_.settings.quirks.kernel_queues) {
        hardware_.memory.reserve_for_links();
    }
}

VerbsFabric::~VerbsFabric() = default;

void VerbsFabric::start_datagrams() {
    DatagramTraits& traits = capabilities_.datagrams;
    traits = plan_datagrams(hardware_, address_.datagram_size());
    for (Rail rail = 0; rail < hardware_.rails.size(); ++rail) {
        auto& queue = inboxes_[rail].datagrams;
        queue = std::make_unique<DatagramQueue>(hardware_.rails[rail], rail, address_, traits,
                                                hardware_.address_handles);
        traits.max_inline = std::min(traits.max_inline, queue->max_inline());
        address_.ports[rail].datagram_queue_pair = queue->number();
    }
}

void VerbsFabric::close_datagrams() {
    for (Rail rail = 0; rail < hardware_.rails.size(); ++rail) {
        Inbox& inbox = inboxes_[rail];
        {
            const std::lock_guard lock(hardware_.rails[rail].numbering);
            inbox.datagrams.reset();
            inbox.recent_queue_pair = no_queue_pair;
            stash_all(inbox);
        }
        std::erase_if(inbox.stash, [](const Completion& completion) { return completion.link == 0; });
    }
}

std::vector<Route> VerbsFabric::routes(Bytes address) const {
    const auto peer = decode_address(address);
    if (!peer) {
        return {};
    }
    std::vector<Route> found = find_routes(address_, *peer);
    if (found.size() > 1) {
        std::ranges::copy(find_spare_routes(address_, *peer), std::back_inserter(found));
    }
    return found;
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
    const auto found = unannounced_.find({peer, name});
    if (found != unannounced_.end() && found->second->state == Link::State::opening) {
        note_heard(*found->second);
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
        if (notice.link) {
            adopt(std::move(notice.link));
        } else {
            notices_.push_back(std::move(notice.event));
        }
    }
}

void VerbsFabric::adopt(std::unique_ptr<Link> made) {
    Link& link = *made;
    links_[link.id] = std::move(made);
    unannounced_[{link.peer, link.traits.name}] = &link;
    auto& by_queue_pair = inboxes_[link.route.local].by_queue_pair;
    by_queue_pair[link.queue_pair->qp_num] = by_queue_pair[link.receiver()->qp_num] = &link;
    if (link.state == Link::State::proving) {
        start_proof(link);
    }
}

/// The service thread may not post on a link, so this side does it. The write proves one way, the read the
/// other.
void VerbsFabric::start_proof(Link& link) {
    const OwnPages& page = hardware_.rails[link.route.local].proof_page.value();
    const auto post = [&](ibv_wr_opcode opcode, bool signalled) {
        return link.post_own(opcode, page.piece(page.data(), link.proof.length), link.proof.address,
                             link.proof.key, {0, signalled}) == 0;
    };
    if (!post(IBV_WR_RDMA_WRITE, false) || !post(IBV_WR_RDMA_READ, true)) {
        raise({.kind = Event::Kind::link_failed, .link = link.id});
    }
}

void VerbsFabric::end_proof(Link& link, const ibv_wc& entry) {
    if (entry.status != IBV_WC_SUCCESS) {
        raise({.kind = Event::Kind::link_failed, .link = link.id}); // The handshake learns when it is closed.
        return;
    }
    link.state = Link::State::opening;
    handover_.order({Order::Kind::proved, link.id});
}

/// Stands in for a read of no bytes. If siw is sending when one arrives, it answers from the buffer of its
/// last request, which breaks the link.
void VerbsFabric::read_proof_page(Link& link, Work work) {
    assert(link.traits.initiator && !link.traits.completes_remotely);
    const OwnPages& page = hardware_.rails[link.route.local].proof_page.value();
    check(link, link.post_own(IBV_WR_RDMA_READ, page.piece(page.data(), ShortReads::block_size),
                              link.proof.address, link.proof.key, work));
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
    link.state = Link::State::heard;
    raise({.kind = Event::Kind::connected, .link = link.id});
    handover_.order({Order::Kind::confirm, link.id});
}

void VerbsFabric::announce(Link& link) {
    if (link.state < Link::State::announced) {
        link.state = Link::State::announced;
        unannounced_.erase({link.peer, link.traits.name});
        events_.push_back({Event::Kind::connected, link.peer, link.route, link.id, link.traits});
    }
}

void VerbsFabric::fail(Link& link, std::string cause) {
    if (link.state < Link::State::announced) {
        // The peer may have been told that its sends arrived. If there were any, the protocol must get them.
        stop(link);
        if (link.state != Link::State::heard) {
            destroy(link);
            return;
        }
        announce(link);
    }
    if (link.state != Link::State::failed) {
        link.state = Link::State::failed;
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
    if (!link.stopped) {
        link.stopped = true;
        const bool stopping = set_state(link.receiver(), IBV_QPS_ERR);
        if (link.twin.queue_pair) {
            set_state(link.queue_pair.get(), IBV_QPS_ERR);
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
        link.twin = {};
        stash_all(inbox); // Other drivers flush only now.
    }
    for (const std::uint32_t number : numbers) {
        inbox.by_queue_pair.erase(number);
    }
    inbox.recent_queue_pair = no_queue_pair;
    unannounced_.erase({link.peer, link.traits.name});
    links_.erase(id);
    handover_.order({Order::Kind::closed, id});
}

} // namespace ibring::verbs
