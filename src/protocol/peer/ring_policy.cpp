#include "protocol/peer/ring_policy.hpp"

#include <algorithm>

namespace ibring {
namespace {

constexpr Time ring_idle_after = std::chrono::milliseconds(200);
constexpr std::uint64_t highest_price = 4096;

double per_second(std::uint64_t count, Time time) {
    return static_cast<double>(count) / std::chrono::duration<double>(std::max(time, tick_period)).count();
}

} // namespace

void RingPolicy::count_bid(Session& session, Link& link) {
    if (link.in_ring() != nullptr || link.state() != Link::State::open || stopped_ ||
        context_.settings.max_rings == 0 || !link.peer_hello() || link.peer_hello()->ring_size == 0) {
        return;
    }
    Record& record = record_of(link);
    if (record.bid++ == 0) {
        record.bid_since = last_sweep_;
    }
    // To displace a holder takes a rate, and a rate takes at least one sweep to measure.
    const bool vacancy = rails_.rings().polled().size() < context_.settings.max_rings;
    if (record.bid < record.price || (!vacancy && last_sweep_ == record.bid_since)) {
        return;
    }
    const double rate = per_second(record.bid, last_sweep_ - record.bid_since);
    record.bid = 0;
    if (vacancy) {
        grant(session, link, rate);
    } else if (recall_quieter_than(rate)) {
        record.bid = record.price; // Its next message claims the ring as soon as it is back.
    }
}

bool RingPolicy::on_offer(Session& session, Link& link, Bytes payload) {
    const auto offer = wire::take<wire::RingOffer>(payload);
    if (!offer || !link.expects_ring_offer() || offer->size < wire::min_ring_size ||
        offer->size > context_.settings.ring_size || offer->size % RingLayout::line != 0 ||
        offer->address % RingLayout::line != 0 || payload.size() != context_.capabilities.key_size) {
        return false;
    }
    auto target = link.import_key(payload);
    if (target &&
        (&link != session.carrier() || stopped_ || !accept(session, link, *offer, std::move(*target)))) {
        link.decline_ring();
    }
    return true;
}

void RingPolicy::sweep(Time now) {
    const Time elapsed = now - last_sweep_;
    last_sweep_ = now;
    may_recall_ = true;
    std::erase_if(records_, [&](const auto& entry) { return !rails_.links().contains(entry.first); });
    for (const RingTable::Polled& polled : rails_.rings().polled()) {
        Record& record = record_of(*polled.link);
        const std::uint64_t taken = polled.session->next_message();
        record.rate += (per_second(taken - record.seen_taken, elapsed) - record.rate) / 8;
        record.seen_taken = taken;
    }
    for (const Link* link : rails_.rings().written()) {
        Record& record = record_of(*link);
        if (record.seen_written != link->out_ring()->writer.end_sequence()) {
            record.seen_written = link->out_ring()->writer.end_sequence();
            record.last_written = now;
        }
    }
}

RingPolicy::Record& RingPolicy::record_of(const Link& link) {
    return records_.try_emplace(link.id(), Record{.price = context_.settings.ring_threshold}).first->second;
}

/// Rings and mirrors leave half of the pin budget to what a job cannot do without.
Pin RingPolicy::allocate(std::size_t size, Access access, Rail rail) {
    const std::size_t rings = rails_.rings().polled().size() + rails_.rings().written().size() + 1;
    if (rings * context_.memory.charge(context_.settings.ring_size, only(rail)) >
        context_.memory.limit() / 2) {
        return {};
    }
    return context_.memory.allocate(size, access, rail);
}

void RingPolicy::grant(Session& session, Link& link, double rate) {
    // The next ring costs more, in case this one cannot be had, or the peer declines it or gives it back.
    Record& record = record_of(link);
    record.price = std::min(2 * record.price + 1, highest_price);
    const auto size =
        std::min(static_cast<std::uint32_t>(context_.settings.ring_size), link.peer_hello()->ring_size);
    Pin memory =
        allocate(size, Access::local_write | Access::remote_write | Access::ordered, link.route().local);
    if (!memory) {
        return;
    }
    record.rate = rate;
    record.seen_taken = session.next_message();
    session.grant_ring(link, std::move(memory), size);
    ++context_.counters.rings_granted;
    context_.trace(Verbosity::connections, link.peer(), "granted a ring of {} bytes", size);
}

/// At most one a sweep, so that evenly busy peers do not spend their time trading rings.
bool RingPolicy::recall_quieter_than(double rate) {
    Link* quietest = nullptr;
    for (const RingTable::Polled& polled : rails_.rings().polled()) {
        if (!polled.link->has_recalled_ring() && polled.link->state() == Link::State::open &&
            (quietest == nullptr || record_of(*polled.link).rate < record_of(*quietest).rate)) {
            quietest = polled.link;
        }
    }
    if (!may_recall_ || quietest == nullptr || 2 * record_of(*quietest).rate >= rate) {
        return false;
    }
    may_recall_ = false;
    record_of(*quietest).price = context_.settings.ring_threshold;
    quietest->recall_ring();
    quietest->peer().session()->wake();
    ++context_.counters.rings_recalled;
    context_.trace(Verbosity::connections, quietest->peer(), "recalled its ring");
    return true;
}

bool RingPolicy::make_room_to_write() {
    std::size_t kept = 0;
    Link* idlest = nullptr;
    for (Link* link : rails_.rings().written()) {
        if (!link->is_ring_unwanted()) {
            ++kept;
            if (idlest == nullptr || record_of(*link).last_written < record_of(*idlest).last_written) {
                idlest = link;
            }
        }
    }
    if (kept < context_.settings.max_rings) {
        return true;
    }
    if (idlest == nullptr || last_sweep_ - record_of(*idlest).last_written < ring_idle_after) {
        return false;
    }
    idlest->wish_ring_returned();
    idlest->peer().session()->wake();
    return true;
}

bool RingPolicy::accept(Session& session, Link& link, const wire::RingOffer& offer, RemoteTarget target) {
    if (!make_room_to_write()) {
        return false;
    }
    std::byte* base = context_.fabric.mapped(target, offer.address);
    if (base != nullptr && context_.fabric.mapped(target, offer.address + offer.size - 1) == nullptr) {
        return false;
    }
    Pin mirror;
    if (base == nullptr) {
        mirror = allocate(offer.size, Access::local_read, link.route().local);
        if (!mirror) {
            return false;
        }
        base = mirror.registration().base;
    }
    const RingLayout layout(base, offer.size, link.longest_payload(), offer.salt);
    session.accept_ring(link, {.writer = {layout, offer.in_order != 0 || !mirror, link.traits().max_transfer},
                               .registration = mirror ? &mirror.registration() : nullptr,
                               .address = offer.address,
                               .target = std::move(target),
                               .mirror = std::move(mirror)});
    record_of(link).last_written = last_sweep_;
    return true;
}

} // namespace ibring
