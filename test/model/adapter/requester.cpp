// Posting requests, and completing them. issuing.cpp has what happens in between.
#include "adapter/requester.hpp"

#include "adapter/queue_pair.hpp"
#include "adapter/remote_memory.hpp"

namespace model {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t longest_short_write = 64 << 10;

Request::Way way_of(ibv_wr_opcode opcode, std::uint32_t length) {
    switch (opcode) {
    case IBV_WR_RDMA_READ:
        return Request::Way::read;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
        return Request::Way::atomic;
    case IBV_WR_RDMA_WRITE:
        return length > longest_short_write ? Request::Way::long_write : Request::Way::packet;
    default:
        return Request::Way::packet;
    }
}

/// By ibv_wr_opcode.
constexpr std::array completion_opcodes{IBV_WC_RDMA_WRITE, IBV_WC_RDMA_WRITE, IBV_WC_SEND,     IBV_WC_SEND,
                                        IBV_WC_RDMA_READ,  IBV_WC_COMP_SWAP,  IBV_WC_FETCH_ADD};

void hold_inline_data(Request& request) {
    request.held.resize(request.length);
    gather(request.held.data(), request.pieces.view());
    const ibv_sge piece{reinterpret_cast<std::uintptr_t>(request.held.data()), request.length, 0};
    request.pieces.assign(&piece, 1);
}

} // namespace

Requester::Requester(QueuePair& owner)
    : owner_(owner), requests_(owner.shape.cap.max_send_wr), dice_(owner.qp_num * 2654435761U) {}

int Requester::fill(Request& request, const ibv_send_wr& posted) {
    const Port& port = owner_.port();
    request.id = posted.wr_id;
    request.opcode = posted.opcode;
    request.flags = posted.send_flags | (owner_.shape.sq_sig_all != 0 ? unsigned{IBV_SEND_SIGNALED} : 0);
    request.pieces.assign(posted.sg_list, posted.num_sge);
    request.length = 0;
    for (const ibv_sge& piece : request.pieces.view()) {
        request.length += piece.length;
    }
    request.way = way_of(posted.opcode, request.length);
    if (port.ignores_inline || request.way != Request::Way::packet) {
        request.flags &= ~unsigned{IBV_SEND_INLINE};
    }
    request.moved = 0;
    request.due = {};
    request.immediate_data = posted.imm_data;
    if (owner_.endpoint.datagrams) {
        const auto& address = *static_cast<const AddressHandle*>(posted.wr.ud.ah);
        request.to_port = address.destination;
        request.global = address.global;
        request.to = posted.wr.ud.remote_qpn;
        request.address = posted.wr.ud.remote_qkey;
    } else {
        const bool atomic = request.way == Request::Way::atomic;
        request.to_port = owner_.destination;
        request.global = false;
        request.to = owner_.attributes.dest_qp_num;
        request.address = posted.wr.rdma.remote_addr;
        request.key = atomic ? posted.wr.atomic.rkey : posted.wr.rdma.rkey;
        request.compare_add = posted.wr.atomic.compare_add;
        request.swap = posted.wr.atomic.swap;
        if (atomic && (port.no_atomics || request.length != 8 || posted.num_sge != 1)) {
            return EINVAL;
        }
        if (port.corrupt_keys && request.way != Request::Way::packet) {
            request.key = ~request.key;
        }
    }
    if ((request.flags & IBV_SEND_INLINE) != 0 && request.length > owner_.shape.cap.max_inline_data) {
        return ENOMEM;
    }
    if (request.way == Request::Way::packet && request.length > Inbox::longest_payload) {
        die("a send of " + std::to_string(request.length) + " bytes is longer than the model can carry");
    }
    request.status = check_locally(request);
    return 0;
}

ibv_wc_status Requester::check_locally(const Request& request) const {
    const Port& port = owner_.port();
    const std::uint32_t longest = owner_.endpoint.datagrams ? port.mtu : port.max_message;
    if (longest != 0 && request.length > longest) {
        return IBV_WC_LOC_LEN_ERR;
    }
    if ((request.flags & IBV_SEND_INLINE) != 0) {
        return IBV_WC_SUCCESS;
    }
    const bool fetches = request.way == Request::Way::read || request.way == Request::Way::atomic;
    for (const ibv_sge& piece : request.pieces.view()) {
        if (piece.length != 0 &&
            owner_.engine.net.region_for(piece.lkey, owner_.endpoint.domain, piece.addr, piece.length,
                                         fetches ? IBV_ACCESS_LOCAL_WRITE : 0) == nullptr) {
            return IBV_WC_LOC_PROT_ERR;
        }
    }
    return IBV_WC_SUCCESS;
}

int Requester::post(const ibv_send_wr& posted) {
    const bool sends = posted.opcode == IBV_WR_SEND || posted.opcode == IBV_WR_SEND_WITH_IMM;
    if (owner_.state < IBV_QPS_RTS || posted.num_sge > max_pieces ||
        posted.opcode >= completion_opcodes.size() || (owner_.endpoint.datagrams && !sends)) {
        return EINVAL;
    }
    if (posted_ - freed_ == requests_.size()) {
        return ENOMEM;
    }
    Request& request = at(posted_);
    if (const int error = fill(request, posted)) {
        return error;
    }
    ++posted_;
    Engine& engine = owner_.engine;
    ++engine.counts.requests;
    engine.counts.inline_requests += (request.flags & IBV_SEND_INLINE) != 0 ? 1 : 0;
    engine.counts.atomics += request.way == Request::Way::atomic ? 1 : 0;
    if (owner_.state == IBV_QPS_ERR) {
        flush(IBV_WC_WR_FLUSH_ERR);
        return 0;
    }
    const bool copies_now = request.way == Request::Way::long_write || request.way == Request::Way::atomic;
    if (issued_ + 1 == posted_ && !copies_now && issue(request)) {
        ++issued_;
    } else if ((request.flags & IBV_SEND_INLINE) != 0) {
        hold_inline_data(request);
    }
    if (issued_ != posted_ || request.way != Request::Way::packet ||
        (request.flags & IBV_SEND_SIGNALED) != 0) {
        awaited_ = posted_;
        engine.activate(owner_);
        if (owner_.sends().armed() == Armed::for_any) {
            engine.self.doorbell.ring();
        }
    }
    engine.self.doorbell.ring_if_asleep();
    return 0;
}

bool Requester::is_acknowledged(const Request& request) const {
    const std::uint32_t acknowledged = owner_.endpoint.acknowledged.load(std::memory_order_acquire);
    return static_cast<std::int32_t>(acknowledged - request.sequence) >= 0;
}

void Requester::complete(ibv_wc_status status) {
    const Request& request = at(finished_++);
    const bool good = status == IBV_WC_SUCCESS;
    if (!good || (request.flags & IBV_SEND_SIGNALED) != 0) {
        owner_.sends().push({{.wr_id = request.id,
                              .status = status,
                              .opcode = good ? completion_opcodes[request.opcode] : no_opcode,
                              .byte_len = good ? request.length : 0,
                              .qp_num = owner_.qp_num},
                             this,
                             finished_});
    }
}

void Requester::flush(ibv_wc_status first) {
    for (ibv_wc_status status = first; finished_ < posted_; status = IBV_WC_WR_FLUSH_ERR) {
        complete(status);
    }
    issued_ = fetched_ = posted_;
}

void Requester::reset() {
    issued_ = fetched_ = finished_ = freed_ = posted_;
    owner_.endpoint.acknowledged = sequence_;
    owner_.endpoint.refusal = IBV_WC_SUCCESS;
    unreachable_since_.reset();
}

bool Requester::finish(Time now) {
    const std::uint64_t before = finished_;
    while (finished_ < fetched_) {
        const Request& request = at(finished_);
        const bool answered =
            owner_.endpoint.datagrams ||
            (is_acknowledged(request) && passes(owner_.engine.net.ports[*request.to_port], owner_.port(), 0));
        if (now < request.due || !answered) {
            break;
        }
        complete(IBV_WC_SUCCESS);
        unreachable_since_.reset();
    }
    return finished_ != before;
}

/// Fails the oldest request if it cannot succeed, and wakes a peer that is slow to take it.
void Requester::watch_oldest(Time now) {
    const Request& request = at(finished_);
    if (request.status != IBV_WC_SUCCESS) {
        owner_.fail(request.status);
        return;
    }
    if (now < request.due + 50us) {
        return;
    }
    // A peer that refuses a packet has acknowledged all before it.
    if (const ibv_wc_status refusal = owner_.endpoint.refusal;
        refusal != IBV_WC_SUCCESS && (finished_ >= fetched_ || !is_acknowledged(request))) {
        owner_.fail(refusal);
        return;
    }
    if (const Endpoint* target = target_of(request)) {
        unreachable_since_.reset();
        if (nudged_ != finished_ && !is_acknowledged(request)) {
            nudged_ = finished_;
            owner_.engine.net.processes[target->process].doorbell.ring();
        }
        return;
    }
    const ibv_qp_attr& attributes = owner_.attributes;
    const Duration patience = Duration(4096LL << attributes.timeout) * (attributes.retry_cnt + 1);
    unreachable_since_ = unreachable_since_.value_or(now);
    if (owner_.port().fatal) {
        owner_.fail();
    } else if (attributes.timeout != 0 && now - *unreachable_since_ > patience) {
        owner_.fail(IBV_WC_RETRY_EXC_ERR);
    }
}

bool Requester::advance() {
    if (finished_ == posted_) {
        return false;
    }
    const std::uint64_t issued_before = issued_;
    bool moved = false;
    while (issued_ < posted_) {
        Request& request = at(issued_);
        const std::uint32_t moved_before = request.moved;
        if (!issue(request)) {
            moved = request.moved != moved_before;
            break;
        }
        ++issued_;
    }
    moved = fetch() || moved;
    const Time now = Clock::now();
    moved = finish(now) || moved;
    if (finished_ < posted_) {
        watch_oldest(now);
    }
    return moved || issued_ != issued_before;
}

bool Requester::supervise() {
    advance();
    if (finished_ == posted_) {
        return false;
    }
    const Endpoint* target = supervised_ == finished_ ? target_of(at(finished_)) : nullptr;
    supervised_ = finished_;
    if (target != nullptr) {
        Process& peer = owner_.engine.net.processes[target->process];
        const Liveness liveness = liveness_of(peer.pid);
        if (liveness == Liveness::gone) {
            peer.gone = true;
        } else if (liveness == Liveness::stopped && !target->datagrams) {
            stand_in(owner_.engine, *target, owner_.endpoint);
        }
    }
    return true;
}

} // namespace model
