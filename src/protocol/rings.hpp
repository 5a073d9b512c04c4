// Decides who has a ring. A receiver gives its few to the peers that send most, and recalls quiet ones.
#pragma once

#include "protocol/core.hpp"
#include "protocol/sender.hpp"

#include <algorithm>
#include <vector>

namespace ibring {

template <Fabric F>
class Rings {
public:
    Rings(Core<F>& core, Sender<F>& sender) : core_(core), sender_(sender) {}

    /// The links whose incoming ring every pass polls.
    [[nodiscard]] const std::vector<Link<F>*>& polled() const { return polled_; }

    /// A message came through the link's receive queue.
    void count_bid(Link<F>& link) {
        if (link.in || link.closed || core_.leaving || core_.settings.max_rings == 0 ||
            link.peer_hello->ring_size == 0) {
            return;
        }
        if (link.bid++ == 0) {
            link.bid_since = core_.now;
        }
        // To displace a holder takes a rate, and a rate takes at least one tick to measure.
        const bool vacancy = polled_.size() < core_.settings.max_rings;
        if (link.bid < link.ring_price || (!vacancy && core_.now == link.bid_since)) {
            return;
        }
        const double rate = per_second(link.bid, std::max(core_.now - link.bid_since, tick_period));
        link.bid = 0;
        if (vacancy) {
            grant(link, rate);
        } else if (recall_quieter_than(rate)) {
            link.bid = link.ring_price - 1; // Its next messages claim the ring as soon as it is back.
        }
    }

    /// False if the offer is malformed.
    bool on_offer(Link<F>& link, Bytes payload) {
        const auto offer = wire::take<wire::RingOffer>(payload);
        if (!offer || link.out || (link.chores & return_ring) != 0 || offer->size < wire::min_ring_size ||
            offer->size > core_.settings.ring_size || offer->size % RingLayout::line != 0 ||
            offer->address % RingLayout::line != 0) {
            return false;
        }
        auto target = core_.fabric.import_key(link.queue.wire(), payload);
        if (!target) {
            return core_.excuse_key(link, payload);
        }
        if (&link != link.session.link || core_.leaving || !accept(link, *offer, std::move(*target))) {
            core_.schedule(link, return_ring);
        }
        return true;
    }

    /// Stops writing to the peer's ring, if this link does.
    void give_back(Link<F>& link) {
        if (link.out) {
            sender_.retire_ring(link);
            std::erase(written_, &link);
            core_.schedule(link, return_ring);
        }
    }

    /// False if the ring lacks records that the peer says it wrote.
    bool on_return(Link<F>& link, Bytes payload) {
        const auto body = wire::take<wire::RingReturn>(payload);
        if (!body || !link.in) {
            return false;
        }
        if (body->end_sequence == 0) {
            raise_price(link);
        }
        core_.schedule(link, send_report);
        return dismantle(link) == body->end_sequence;
    }

    /// Nothing more can land in the link's incoming ring. Keeps the records that did, and returns the
    /// ring's end sequence.
    std::uint64_t dismantle(Link<F>& link) {
        Session<F>& s = link.session;
        RingReader& reader = link.in->reader;
        for (std::uint64_t ignored = 0;;) {
            // A record from the lap before has a good seal too, but an older number.
            const std::uint64_t sequence = wire::widen(reader.next_sequence(), s.received.sequence);
            const wire::Header* header =
                sequence >= reader.end_sequence() ? reader.take(sequence, ignored) : nullptr;
            if (header == nullptr) {
                break;
            }
            core_.keep_early(s, sequence, {*header, RingReader::payload_of(*header)}, Path::ring);
        }
        const std::uint64_t end_sequence = reader.end_sequence();
        core_.closed_rings.push_back(std::move(link.in->memory));
        link.in.reset();
        link.chores &= ~(offer_ring | recall_ring);
        std::erase(polled_, &link);
        return end_sequence;
    }

    void tick(Time elapsed) {
        may_recall_ = true;
        for (Link<F>* link : polled_) {
            const std::uint64_t received = link->session.received.sequence;
            const double rate =
                per_second(received - std::exchange(link->in->seen_received, received), elapsed);
            link->in->rate += (rate - link->in->rate) / 8;
        }
        for (Link<F>* link : written_) {
            const std::uint64_t end = link->out->writer.end_sequence();
            if (std::exchange(link->out->seen_end, end) != end) {
                link->out->last_used = core_.now;
            }
        }
    }

private:
    static constexpr Time idle_after = std::chrono::milliseconds(200);

    static double per_second(std::uint64_t count, Time time) {
        return static_cast<double>(count) / std::chrono::duration<double>(time).count();
    }

    static void raise_price(Link<F>& link) {
        link.ring_price = std::min<std::uint64_t>(2 * link.ring_price + 1, 4096);
    }

    /// Rings and mirrors leave half of the pin budget to what a job cannot do without.
    Pin allocate(std::size_t size, Access access, Rail rail) {
        const std::size_t each = core_.memory.charge(core_.settings.ring_size, only(rail));
        if ((polled_.size() + written_.size() + 1) * each > core_.memory.limit() / 2) {
            return {};
        }
        return core_.memory.allocate(size, access, rail);
    }

    void grant(Link<F>& link, double rate) {
        const auto size =
            std::min(static_cast<std::uint32_t>(core_.settings.ring_size), link.peer_hello->ring_size);
        Pin memory =
            allocate(size, Access::local_write | Access::remote_write | Access::ordered, link.route.local);
        if (!memory) {
            raise_price(link);
            return;
        }
        std::byte* base = memory.registration().base;
        const wire::RingOffer offer{reinterpret_cast<std::uintptr_t>(base), core_.random(), size,
                                    link.traits.places_in_order ? 1U : 0U};
        const RingLayout layout(base, size, core_.settings.eager_limit, offer.salt);
        link.in.emplace(
            InRing{RingReader(layout), std::move(memory), offer, link.session.received.sequence, rate});
        link.report_after = size / 4;
        polled_.push_back(&link);
        ++core_.counters.rings_granted;
        core_.schedule(link, offer_ring);
        core_.trace(Verbosity::connections, link.session, "granted a ring of {} bytes", size);
    }

    /// At most one a tick, so that evenly busy peers do not spend their time trading rings.
    bool recall_quieter_than(double rate) {
        Link<F>* quietest = nullptr;
        for (Link<F>* link : polled_) {
            if (!link->in->recalled && (quietest == nullptr || link->in->rate < quietest->in->rate)) {
                quietest = link;
            }
        }
        if (!may_recall_ || quietest == nullptr || 2 * quietest->in->rate >= rate) {
            return false;
        }
        may_recall_ = false;
        quietest->in->recalled = true;
        ++core_.counters.rings_recalled;
        core_.schedule(*quietest, recall_ring);
        core_.trace(Verbosity::connections, quietest->session, "recalled its ring");
        return true;
    }

    bool accept(Link<F>& link, const wire::RingOffer& offer, typename F::Target target) {
        if (written_.size() >= core_.settings.max_rings) {
            const auto idlest =
                std::ranges::min_element(written_, {}, [](Link<F>* l) { return l->out->last_used; });
            if (idlest == written_.end() || core_.now - (*idlest)->out->last_used < idle_after) {
                return false;
            }
            give_back(**idlest);
        }
        std::byte* base = core_.fabric.mapped(target, offer.address);
        if (base != nullptr && core_.fabric.mapped(target, offer.address + offer.size - 1) == nullptr) {
            return false;
        }
        Pin mirror;
        if (base == nullptr) {
            mirror = allocate(offer.size, Access::local_read, link.route.local);
            if (!mirror) {
                return false;
            }
            base = mirror.registration().base;
        }
        const Registration* registration = mirror ? &mirror.registration() : nullptr;
        const RingLayout layout(base, offer.size, core_.settings.eager_limit, offer.salt);
        const RingWriter writer(layout, offer.in_order != 0 || !mirror, link.traits.max_transfer);
        link.out.emplace(OutRing<F>{.writer = writer,
                                    .mirror = std::move(mirror),
                                    .registration = registration,
                                    .target = std::move(target),
                                    .address = offer.address,
                                    .last_used = core_.now});
        written_.push_back(&link);
        sender_.update_express(link.session);
        core_.watch(link.session);
        return true;
    }

    Core<F>& core_;
    Sender<F>& sender_;
    std::vector<Link<F>*> polled_;
    std::vector<Link<F>*> written_;
    bool may_recall_ = true;
};

} // namespace ibring
