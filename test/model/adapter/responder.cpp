#include "adapter/responder.hpp"

#include "adapter/queue_pair.hpp"
#include "adapter/remote_memory.hpp"

#include <cstring>

namespace model {
namespace {

constexpr std::uint32_t late_bytes = 32;

void copy_part(const Packet& write, std::uint32_t from, std::uint32_t to) {
    std::memcpy(reinterpret_cast<std::byte*>(write.address) + from, write.payload() + from, to - from);
}

} // namespace

Responder::Responder(QueuePair& owner) : owner_(owner), own_(owner.shape.cap.max_recv_wr) {}

ReceiveQueue& Responder::receives() {
    return owner_.srq != nullptr ? static_cast<SharedReceiveQueue*>(owner_.srq)->receives : own_;
}

int Responder::post(const ibv_recv_wr& request) {
    if (owner_.srq != nullptr) {
        return EINVAL;
    }
    const int error = own_.push(request);
    if (owner_.state == IBV_QPS_ERR) {
        flush();
    }
    return error;
}

void Responder::flush() {
    while (!own_.empty()) {
        owner_.receives().push({{.wr_id = own_.pop().id,
                                 .status = IBV_WC_WR_FLUSH_ERR,
                                 .opcode = no_opcode,
                                 .qp_num = owner_.qp_num}});
    }
}

void Responder::reset() {
    own_.clear();
    waiting_.clear();
}

bool Responder::expects(const Packet& packet) const {
    const Endpoint& self = owner_.endpoint;
    return self.receiving &&
           (self.datagrams ? packet.address == owner_.attributes.qkey : packet.from == self.partner);
}

const Region* Responder::target_of(const Packet& write) const {
    if ((owner_.endpoint.access & IBV_ACCESS_REMOTE_WRITE) == 0) {
        return nullptr;
    }
    return owner_.engine.net.region_for(write.key, owner_.endpoint.domain, write.address, write.length,
                                        IBV_ACCESS_REMOTE_WRITE);
}

bool Responder::lands_backwards(const Region& region) const {
    return owner_.port().backwards || (region.access & IBV_ACCESS_RELAXED_ORDERING) != 0;
}

Responder::Start Responder::begin(const Packet& packet) {
    if (packet.kind != Packet::Kind::write || packet.length <= late_bytes ||
        (packet.flags & Packet::placed) != 0 || !expects(packet) || is_waiting()) {
        return Start::nothing;
    }
    const Region* region = target_of(packet);
    if (region == nullptr) {
        return Start::nothing;
    }
    if (lands_backwards(*region)) {
        copy_part(packet, late_bytes, packet.length);
        return Start::backwards;
    }
    copy_part(packet, 0, packet.length - late_bytes);
    return Start::forwards;
}

void Responder::arrive(const Packet& packet, bool partly_placed) {
    if (!expects(packet) || (!is_waiting() && accept(packet, partly_placed))) {
        return;
    }
    owner_.engine.counts.not_ready += is_waiting() ? 0 : 1;
    const auto* start = reinterpret_cast<const std::byte*>(&packet);
    waiting_.emplace_back(start, packet.payload() + packet.length);
    owner_.engine.activate(owner_);
}

bool Responder::retry() {
    bool accepted = false;
    for (; is_waiting(); waiting_.pop_front()) {
        const auto& packet = *reinterpret_cast<const Packet*>(waiting_.front().data());
        // On hardware it is the sender that tries again, so a sender that has failed does not.
        const Endpoint* sender = owner_.engine.net.endpoints.find(packet.from);
        if (!expects(packet) || sender == nullptr || !sender->receiving) {
            continue;
        }
        if (!accept(packet, false)) {
            break;
        }
        accepted = true;
    }
    return accepted;
}

/// False if the packet must wait for a receive.
bool Responder::accept(const Packet& packet, bool partly_placed) {
    if (packet.kind == Packet::Kind::bad_access) {
        refuse(packet, IBV_WC_REM_ACCESS_ERR);
        return true;
    }
    const bool writes = packet.kind == Packet::Kind::write;
    const bool takes_receive = !writes || (packet.flags & Packet::immediate) != 0;
    if (takes_receive && receives().empty()) {
        owner_.engine.counts.lost_datagrams += owner_.endpoint.datagrams ? 1 : 0;
        return owner_.endpoint.datagrams;
    }
    if (writes && !place(packet, partly_placed)) {
        refuse(packet, IBV_WC_REM_ACCESS_ERR);
    } else if (takes_receive && !receive(packet)) {
        refuse(packet, IBV_WC_REM_INV_REQ_ERR);
    } else if (!owner_.endpoint.datagrams) {
        acknowledge(owner_.engine.net, packet);
    }
    return true;
}

bool Responder::place(const Packet& write, bool partly_placed) {
    if (write.length == 0 || (write.flags & Packet::placed) != 0) {
        return true;
    }
    const Region* region = target_of(write);
    if (region == nullptr) {
        return false;
    }
    if (partly_placed && lands_backwards(*region)) {
        copy_part(write, 0, late_bytes);
        return true;
    }
    // memcpy keeps no order, and another thread may be watching the last word.
    const std::uint32_t last_word = write.length - std::min(write.length, 8U);
    copy_part(write, partly_placed ? write.length - late_bytes : 0, last_word);
    std::atomic_thread_fence(std::memory_order_release);
    copy_part(write, last_word, write.length);
    return true;
}

ibv_wc_status Responder::scatter(const Pieces& pieces, std::uint32_t offset,
                                 std::span<const std::byte> bytes) {
    const std::uint32_t domain = (owner_.srq != nullptr ? owner_.srq->pd : owner_.pd)->handle;
    for (const ibv_sge& piece : pieces.view()) {
        const std::uint32_t skipped = std::min(offset, piece.length);
        const std::size_t count = std::min<std::size_t>(piece.length - skipped, bytes.size());
        offset -= skipped;
        if (count == 0) {
            continue;
        }
        if (owner_.engine.net.region_for(piece.lkey, domain, piece.addr + skipped, count,
                                         IBV_ACCESS_LOCAL_WRITE) == nullptr) {
            return IBV_WC_LOC_PROT_ERR;
        }
        std::memcpy(reinterpret_cast<std::byte*>(piece.addr + skipped), bytes.data(), count);
        bytes = bytes.subspan(count);
    }
    return bytes.empty() ? IBV_WC_SUCCESS : IBV_WC_LOC_LEN_ERR;
}

/// Uses up a receive. False if it was not fit for the packet.
bool Responder::receive(const Packet& packet) {
    const ReceiveQueue::Receive& slot = receives().pop();
    owner_.engine.counts.shared_receives += owner_.srq != nullptr ? 1 : 0;
    if (auto* shared = static_cast<SharedReceiveQueue*>(owner_.srq);
        shared != nullptr && shared->receives.size() < shared->limit) {
        shared->limit = 0;
        Context::of(owner_.context)
            .events.push({.element = {.srq = shared}, .event_type = IBV_EVENT_SRQ_LIMIT_REACHED});
    }
    const bool written = packet.kind == Packet::Kind::write;
    const std::uint32_t offset = owner_.endpoint.datagrams ? sizeof(ibv_grh) : 0;
    ibv_wc done{.wr_id = slot.id,
                .opcode = written ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV,
                .byte_len = offset + packet.length,
                .qp_num = owner_.qp_num,
                .src_qp = packet.from,
                .wc_flags = (packet.flags & Packet::immediate) != 0 ? unsigned{IBV_WC_WITH_IMM} : 0,
                .slid = static_cast<std::uint16_t>(owner_.port().roce != 0 ? 0 : packet.from_port + 1)};
    done.imm_data = packet.immediate_data;
    if (!written) {
        done.status = scatter(slot.pieces, offset, {packet.payload(), packet.length});
    }
    if ((packet.flags & Packet::global) != 0) {
        const Ports& ports = owner_.engine.net.ports;
        const ibv_grh header{.sgid = gid_of(ports, packet.from_port),
                             .dgid = gid_of(ports, owner_.endpoint.port)};
        scatter(slot.pieces, 0, std::as_bytes(std::span(&header, 1)));
        done.wc_flags |= IBV_WC_GRH;
    }
    owner_.receives().push({done}, (packet.flags & Packet::solicited) != 0);
    return done.status == IBV_WC_SUCCESS;
}

void Responder::refuse(const Packet& packet, ibv_wc_status status) {
    Endpoint* sender = owner_.engine.net.endpoints.find(packet.from);
    if (sender != nullptr && !sender->datagrams) {
        sender->refusal = status;
    }
    if (status == IBV_WC_REM_ACCESS_ERR) {
        owner_.raise(IBV_EVENT_QP_ACCESS_ERR);
    }
    owner_.requester.advance();
    owner_.fail();
}

} // namespace model
