// How requests cross the wire, and how long they take.
#include "adapter/queue_pair.hpp"
#include "adapter/remote_memory.hpp"

namespace model {
namespace {

Duration wire_time(const Port& from, const Port& to, std::uint32_t length) {
    constexpr std::uint64_t header = 30;
    const std::uint64_t bytes = length + header * (length / from.mtu + 1);
    return Duration(bytes * 8 / std::min(from.gbits, to.gbits));
}

Duration latency(const Port& from, const Port& to) {
    return Duration(std::max(from.latency_ns, to.latency_ns));
}

} // namespace

/// Null if the request would get no answer.
const Endpoint* Requester::target_of(const Request& request) const {
    Subnet& net = owner_.engine.net;
    const Endpoint& self = owner_.endpoint;
    const Endpoint* target = net.endpoints.find(request.to);
    if (target == nullptr || !target->receiving || request.to_port != target->port ||
        target->datagrams != self.datagrams || !may_talk(self.pkey, target->pkey) ||
        net.processes[target->process].gone) {
        return nullptr;
    }
    const ibv_qp_attr& attributes = owner_.attributes;
    constexpr std::uint32_t psn_bits = 0xffffff;
    if (!self.datagrams &&
        (target->partner != owner_.qp_num || ((target->first_psn ^ attributes.sq_psn) & psn_bits) != 0)) {
        return nullptr;
    }
    const std::uint32_t payload =
        self.datagrams ? request.length : std::min(request.length, 128U << attributes.path_mtu);
    return passes(owner_.port(), net.ports[target->port], payload) ? target : nullptr;
}

/// Books the wire for a request, once. Returns when it arrives.
Time Requester::start(Request& request) {
    const Port& from = owner_.port();
    const Port& to = owner_.engine.net.ports[*request.to_port];
    const Duration one_way = latency(from, to);
    if (request.due == Time{}) {
        Attachment& wire = *owner_.attachment;
        const Time ready =
            Clock::now() + Duration((request.flags & IBV_SEND_INLINE) != 0 ? 0 : from.fetch_ns);
        if (request.way == Request::Way::read) {
            wire.reading_until =
                std::max(ready + one_way, wire.reading_until) + wire_time(from, to, request.length);
            request.due = wire.reading_until + one_way;
        } else {
            wire.sending_until = std::max(ready, wire.sending_until) + wire_time(from, to, request.length);
            request.due = wire.sending_until + (owner_.endpoint.datagrams ? 0 : 2) * one_way;
        }
        request.sequence = sequence_;
    }
    return owner_.endpoint.datagrams ? request.due + one_way : request.due - one_way;
}

bool Requester::emit(const Request& request, const Endpoint& target, Packet::Kind kind, Time arrival) {
    const bool carries = kind != Packet::Kind::bad_access;
    const bool immediate =
        request.opcode == IBV_WR_SEND_WITH_IMM || request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    const bool solicited = (request.flags & IBV_SEND_SOLICITED) != 0;
    const Packet header{.due = arrival,
                        .address = request.address,
                        .key = request.key,
                        .length = carries ? request.length : 0,
                        .immediate_data = request.immediate_data,
                        .sequence = sequence_ + 1,
                        .to = request.to,
                        .from = owner_.qp_num,
                        .from_port = owner_.endpoint.port,
                        .kind = kind,
                        .flags = static_cast<std::uint8_t>((immediate ? Packet::immediate : 0) |
                                                           (solicited ? Packet::solicited : 0) |
                                                           (request.global ? Packet::global : 0))};
    Engine& engine = owner_.engine;
    if (!engine.net.inboxes[target.inbox].push(header, carries ? request.pieces.view() : std::span<ibv_sge>{},
                                               engine.pid)) {
        return false;
    }
    Process& peer = engine.net.processes[target.process];
    const bool completes = kind != Packet::Kind::write || immediate;
    if (completes && peer.armed[target.armed_index].load(std::memory_order_relaxed) >=
                         (solicited ? Armed::for_solicited : Armed::for_any)) {
        peer.doorbell.ring();
    } else {
        peer.doorbell.ring_if_asleep();
    }
    return true;
}

bool Requester::issue_datagram(Request& request) {
    const Port& port = owner_.port();
    const auto happens = [&](std::uint32_t percent) { return percent != 0 && dice_() % 100 < percent; };
    const bool first_try = request.due == Time{};
    const Endpoint* target = target_of(request);
    if (target == nullptr ||
        (first_try && (datagrams_++ < port.lose_first_datagrams || happens(port.lose_datagrams)))) {
        ++owner_.engine.counts.lost_datagrams;
        return true;
    }
    const Time arrival = start(request);
    if (!emit(request, *target, Packet::Kind::datagram, arrival)) {
        // The inbox of a stopped process must not hold up datagrams for others.
        return liveness_of(owner_.engine.net.processes[target->process].pid) != Liveness::running;
    }
    if (happens(port.repeat_datagrams)) {
        emit(request, *target, Packet::Kind::datagram, arrival);
    }
    return true;
}

/// False if the request, and so all behind it, must wait.
bool Requester::issue(Request& request) {
    if (request.status != IBV_WC_SUCCESS || ((request.flags & IBV_SEND_FENCE) != 0 && fetched_ != issued_)) {
        return false;
    }
    if (owner_.endpoint.datagrams) {
        return issue_datagram(request);
    }
    const Endpoint* target = target_of(request);
    if (target == nullptr) {
        return false;
    }
    const Time arrival = start(request);
    switch (request.way) {
    case Request::Way::packet: {
        const bool sends = request.opcode == IBV_WR_SEND || request.opcode == IBV_WR_SEND_WITH_IMM;
        if (!emit(request, *target, sends ? Packet::Kind::send : Packet::Kind::write, arrival)) {
            return false;
        }
        request.sequence = ++sequence_;
        return true;
    }
    case Request::Way::read:
        return true; // What follows a read may pass it.
    default:
        return move(request) && request.moved == request.length;
    }
}

/// Does the next part of a request that reaches into the target's memory. False if it could not.
bool Requester::move(Request& request) {
    const Endpoint* target = target_of(request);
    if (target == nullptr || request.status != IBV_WC_SUCCESS || !is_acknowledged(request)) {
        return false;
    }
    if (!is_permitted(owner_.engine.net, *target, request)) {
        if (emit(request, *target, Packet::Kind::bad_access, {})) {
            request.status = IBV_WC_REM_ACCESS_ERR;
        }
        return false;
    }
    return move_some(owner_.engine, *target, request);
}

/// Copies one slice of the oldest read, ahead of its time.
bool Requester::fetch() {
    bool moved = false;
    for (; fetched_ < issued_; ++fetched_) {
        Request& request = at(fetched_);
        if (request.way != Request::Way::read) {
            continue;
        }
        if (moved || !move(request)) {
            break;
        }
        moved = true;
        if (request.moved != request.length) {
            break;
        }
    }
    return moved;
}

} // namespace model
