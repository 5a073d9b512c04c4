// A link's reads, writes and atomics on the peer's memory.
#include "protocol/channel/link.hpp"

namespace ibring {
namespace {

/// Beside a put this long, a proof of its own costs nothing, and keeps a pipeline's chunks ending one by one.
constexpr std::uint32_t worth_its_own_proof = 16 * kib;

} // namespace

std::optional<RemoteTarget> Link::import_key(Bytes key) {
    auto target = fabric_.import_key(wire_, key);
    if (!target) {
        note_fault({LinkFault::Kind::path, "the peer's memory is no longer there"});
    }
    return target;
}

void Link::get(Buffer into, std::uint64_t address, RemoteTarget target, RdmaRequest& request) {
    assert(takes_transfers() && !room_for_transfer() && into.length != 0);
    ++transfers_posted_;
    fabric_.read(wire_, into, address, target, queue_.claim(true));
    queue_.hold({.target = std::move(target), .request = &request, .transfer_bytes = into.length}, true);
}

void Link::put(Buffer bytes, std::uint64_t address, RemoteTarget target, RdmaRequest& request,
               bool needs_proof) {
    assert(takes_transfers() && !room_for_transfer());
    ++transfers_posted_;
    fabric_.write(wire_, bytes, address, target, queue_.claim(!needs_proof));
    SendQueue::Held held{.target = std::move(target), .request = &request, .transfer_bytes = bytes.length};
    if (!needs_proof) {
        queue_.hold(std::move(held), false);
        return;
    }
    unproven_.push_back({std::move(held), address + bytes.length - 1});
    unproven_bytes_ += bytes.length;
    // Puts that follow while a proof is on the wire share the next one.
    if (queue_.retired() >= last_proof_ || bytes.length >= worth_its_own_proof) {
        prove_puts();
    }
}

// A read is executed only after the writes before it, so one of the last byte written vouches for them all.
[[gnu::noinline]] void Link::prove_puts() {
    const UnprovenPut& last = unproven_.back();
    fabric_.read(wire_, mailbox_.scratch(), last.last_byte, last.held.target, queue_.claim(true));
    last_proof_ = queue_.posted();
    for (UnprovenPut& put : unproven_) {
        queue_.hold(std::move(put.held), true);
    }
    unproven_.clear();
    unproven_bytes_ = 0;
}

void Link::atomic(Buffer result, std::uint64_t address, RemoteTarget target, const AtomicOperands& operands,
                  RdmaRequest& request) {
    assert(takes_transfers() && !room_for_transfer());
    ++transfers_posted_;
    fabric_.atomic(wire_, result, address, target, operands, queue_.claim(true));
    queue_.hold({.target = std::move(target), .request = &request}, true);
}

Blocked Link::probe() {
    assert(state_ != State::closed && can_probe());
    if (const Blocked full = queue_.room_for(Urgency::report)) {
        return full;
    }
    if (traits_.completes_remotely) {
        fabric_.write(wire_, {}, 0, RemoteTarget{}, queue_.claim(true));
        return {};
    }
    // Until the peer has sent a key, the read is of no bytes.
    Buffer into = mailbox_.scratch();
    into.length = peer_hello_ ? into.length : 0;
    fabric_.read(wire_, into, peer_hello_ ? peer_hello_->mailbox : 0, peer_mailbox_, queue_.claim(true));
    queue_.hold({}, true);
    return {};
}

} // namespace ibring
