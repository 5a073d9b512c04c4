// A link's two rings: writing to the peer's, and the life of each.
#include "protocol/channel/link.hpp"
#include "wire/trace.hpp"

namespace ibring {
namespace {

/// Short records that had to wait share a write. From this length on, the wire should be starting instead.
constexpr std::uint32_t run_worth_a_write = 2 * kib;

} // namespace

std::size_t Link::longest_ring_payload() const {
    return out_ ? std::min<std::size_t>(out_->writer.max_payload(), longest_payload()) : 0;
}

Blocked Link::append_to_ring(const Outgoing& record, std::uint32_t released) {
    assert(state_ == State::open && record.payload.size() <= longest_ring_payload());
    OutRing& ring = *out_;
    const std::size_t size = record.payload.size();
    if (!ring.writer.has_room(size)) {
        return {Resource::credits};
    }
    // One write covers a run of records, up to the ring's end.
    const std::uint32_t tail = ring.writer.tail();
    if (tail <= ring.unposted.offset ||
        tail - ring.unposted.offset + RingLayout::extent(size) > traits_.max_transfer) {
        flush_ring();
    }
    if (ring.unposted.length == 0 && ring.registration != nullptr) {
        if (const Blocked full = queue_.room_for(Urgency::data)) {
            return full;
        }
    }
    const wire::Header header = record.header(released, 0);
    const auto run = ring.writer.append(header, record.sequence, record.payload);
    const std::uint32_t start = ring.unposted.length == 0 ? run.offset : ring.unposted.offset;
    ring.unposted = {start, run.offset + run.length - start};
    if (context_.traces_records()) [[unlikely]] {
        context_.trace(Verbosity::records, peer_, "sent by ring: {}", describe(header));
    }
    if (ring.unposted.length >= run_worth_a_write) {
        flush_ring();
    }
    return {};
}

void Link::flush_ring() {
    if (!out_ || out_->unposted.length == 0) {
        return;
    }
    const RingWriter::Run run = out_->unposted;
    out_->unposted = {};
    if (out_->registration != nullptr) {
        fabric_.write(wire_, out_->source_of(run), out_->address + run.offset, out_->target,
                      queue_.claim(false));
    }
}

void Link::reclaim_ring(std::uint64_t released) {
    if (out_) {
        out_->writer.reclaim(released);
    }
}

void Link::grant_ring(Pin memory, std::uint32_t size) {
    assert(!in_ && state_ == State::open);
    const wire::RingOffer offer{reinterpret_cast<std::uintptr_t>(memory.registration().base),
                                context_.random(), size, traits_.places_in_order ? 1U : 0U};
    in_ = std::make_unique<InRing>(std::move(memory), offer, longest_payload());
    rings_.polled_.push_back({in_.get(), peer_.session(), this});
    rings_.close_circle();
    owed_ |= owes_ring_offer;
}

void Link::recall_ring() {
    assert(in_ && !ring_recalled_);
    ring_recalled_ = true;
    owed_ |= owes_ring_recall;
}

std::unique_ptr<InRing> Link::dismantle_in_ring(std::uint64_t next_expected, const KeepRecord& keep) {
    in_->empty_into(next_expected, keep);
    std::erase_if(rings_.polled_, [&](const RingTable::Polled& entry) { return entry.link == this; });
    rings_.close_circle();
    owed_ &= ~(owes_ring_offer | owes_ring_recall);
    ring_recalled_ = false;
    return std::move(in_);
}

void Link::accept_ring(OutRing ring) {
    assert(expects_ring_offer() && state_ == State::open);
    out_.emplace(std::move(ring));
    rings_.written_.push_back(this);
}

void Link::return_ring(std::uint64_t landed, const KeepRecord& keep) {
    assert(out_ && out_->unposted.length == 0);
    RingWriter& writer = out_->writer;
    for (writer.reclaim(landed); !writer.empty();) {
        const RecordView record = writer.drop_oldest();
        keep(wire::widen(record.header.sequence, landed), record);
    }
    returning_.emplace(std::move(*out_));
    out_.reset();
    std::erase(rings_.written_, this);
    ring_unwanted_ = false;
    owed_ |= owes_ring_return;
}

// Also declines an offer. The mirror stays pinned until the writes before this send have completed.
Blocked Link::say_ring_return(const Acks& acks) {
    const wire::RingReturn body{returning_ ? returning_->writer.end_sequence() : 0};
    const Blocked blocked =
        say(wire::Kind::ring_return, {wire::bytes_of(body)}, acks, returning_.has_value());
    if (!blocked && returning_) {
        queue_.hold(
            {.memory = {.pin = std::move(returning_->mirror)}, .target = std::move(returning_->target)},
            false);
        returning_.reset();
    }
    return blocked;
}

} // namespace ibring
