#include "memory/host/pin_account.hpp"

namespace ibring {
namespace {

/// Enough for every list's minimum, a few rings and a short pipeline.
constexpr std::size_t least_floor = 4 * mib;

} // namespace

PinAccount::PinAccount(const Segment& segment, Counters& counters, PinLimits limits)
    : segment_(segment), seat_(segment.seats()[segment.own_seat()]), counters_(counters), limits_(limits),
      floor_(std::min(limits.own(), std::max(limits.share / 8, least_floor))) {
    set_grant(floor_); // First, so that nobody borrows it.
    seat_.share = limits.share;
    update_counters();
}

// A dead rank's share stays for the others. This process lives on, and may bring its share to a new segment.
PinAccount::~PinAccount() {
    update_counters();
    seat_.share = 0;
    vacate(seat_);
}

void PinAccount::raise(std::size_t needed) {
    const std::size_t before = granted_;
    const std::size_t wish = std::min(needed, limits_.ceiling);
    if (wish <= before) {
        return;
    }
    std::size_t room = totals().room();
    if (room < wish - before) {
        vacate_seats_of_dead();
        room = totals().room();
    }
    set_grant(std::min(wish, before + room));
    // Of two ranks that have taken the same room, at least one sees it now.
    set_grant(granted_ - std::min(totals().overdraft(), granted_ - before));
    if (granted_ < wish) {
        ++counters_.host_pin_refusals;
    }
    if (granted_ < wish && wish <= limits_.share) {
        ++segment_.header().recalls;
    }
}

void PinAccount::settle() {
    // The slack spares a pipeline from asking for every chunk.
    const std::size_t enough = std::max(floor_, pinned_ + floor_ / 2);
    if (granted_ > enough) {
        set_grant(enough);
    }
}

void PinAccount::record(std::size_t pinned) {
    const std::uint64_t change = pinned - pinned_; // Modulo 2^64.
    pinned_ = pinned;
    if (pinned > granted_) {
        set_grant(pinned);
    }
    Segment::Header& host = segment_.header();
    seat_.pinned.store(pinned, std::memory_order_relaxed);
    const std::uint64_t total = host.pinned += change;
    std::uint64_t peak = host.pinned_peak;
    while (peak < total && !host.pinned_peak.compare_exchange_weak(peak, total)) {
    }
    counters_.host_pinned_peak = std::max(peak, total);
}

std::size_t PinAccount::recalled() {
    const std::uint64_t recalls = segment_.header().recalls;
    const bool is_new = recalls != seen_recalls_;
    seen_recalls_ = recalls;
    const std::size_t held = pinned_ + floor_ / 2;
    return is_new && held > limits_.share ? held - limits_.share : 0;
}

void PinAccount::update_counters() {
    counters_.host_pinned_peak = segment_.header().pinned_peak;
    if (counters_.host_ranks < segment_.seats().size()) {
        counters_.host_ranks = std::max<std::uint64_t>(counters_.host_ranks, totals().ranks);
    }
}

PinAccount::Totals PinAccount::totals() const {
    Totals sum;
    for (const Segment::Seat& seat : segment_.seats()) {
        const std::size_t share = seat.share;
        sum.shares += share;
        sum.grants += seat.granted;
        sum.ranks += share != 0 ? 1 : 0;
    }
    return sum;
}

void PinAccount::set_grant(std::size_t bytes) {
    granted_ = bytes;
    seat_.granted = bytes;
}

/// Any number of ranks may do this to one seat, and be killed half way.
void PinAccount::vacate(Segment::Seat& seat) const {
    segment_.header().pinned -= seat.pinned.exchange(0);
    seat.granted = 0;
}

void PinAccount::vacate_seats_of_dead() const {
    const std::span<Segment::Seat> seats = segment_.seats();
    for (std::size_t index = 0; index < seats.size(); ++index) {
        if (seats[index].granted != 0 && segment_.is_gone(index)) {
            vacate(seats[index]);
        }
    }
}

} // namespace ibring
