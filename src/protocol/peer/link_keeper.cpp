#include "protocol/peer/link_keeper.hpp"

namespace ibring {
namespace {

using namespace std::chrono_literals;

/// A link that would only be faster takes the place of none that has been used this recently.
constexpr Time idle_after = 200ms;
/// A link in constant use gives way after this long, so that no peer waits for ever.
constexpr Time fair_share = 100ms;
/// A peer that has not closed a link by then is stopped, and another link must go instead.
constexpr Time slow_to_close = 300ms;

/// Grows whenever the link carries something that a program asked for.
std::uint64_t use_of(const Link& link) {
    const Stream& stream = link.peer().session()->stream();
    return stream.out(wire::Lane::messages).next() + stream.in(wire::Lane::messages).next() +
           link.send_credits().spent() + link.receive_credits().reposted() + link.transfers_posted();
}

} // namespace

void LinkKeeper::sweep(Time now) {
    std::erase_if(records_, [&](const auto& entry) { return !rails_.links().contains(entry.first); });
    for (const auto& [id, link] : rails_.links()) {
        Record& record = record_of(*link);
        Session& session = *link->peer().session();
        const bool used = use_of(*link) != record.seen_use;
        if (used) {
            record.seen_use = use_of(*link);
            record.last_used = now;
            session.watch();
        }
        if (link->has_report()) {
            session.poll_reports();
        }
        // Unsignalled requests hold room in the completion queue until a later one is signalled.
        const SendQueue& queue = link->queue();
        if (!used && link->pools().room().is_getting_scarce() && queue.posted() != queue.retired() &&
            !queue.awaits_completion() && link->can_probe() && !link->probe()) {
            session.watch();
        }
    }
}

void LinkKeeper::make_room(Time now) {
    const std::size_t waiters = scheduler_.waiters({Resource::link_budget});
    const bool required = budget_.take_demand() == LinkBudget::Need::required || waiters != 0;
    std::size_t closing = 0;
    Link* victim = nullptr;
    const auto claim_to_stay = [&](const Link& link) {
        return std::pair(link.peer().session()->is_busy(), record_of(link).last_used);
    };
    for (const auto& [id, link] : rails_.links()) {
        Record& record = record_of(*link);
        if (link->has_requested_close() || link->state() > Link::State::open) {
            record.closing_since = record.closing_since.value_or(now);
            closing += now - *record.closing_since < slow_to_close ? 1 : 0;
            continue;
        }
        const bool busy = link->peer().session()->is_busy();
        const bool can_go = required ? !busy || now - link->opened() >= fair_share
                                     : !busy && now - record.last_used >= idle_after;
        if (link->state() == Link::State::open && can_go &&
            (victim == nullptr || claim_to_stay(*link) < claim_to_stay(*victim))) {
            victim = link.get();
        }
    }
    if (victim != nullptr && closing < std::clamp<std::size_t>(waiters, 1, budget_.most_at_once())) {
        victim->request_close();
        victim->peer().session()->wake();
        victim->peer().session()->watch();
    }
}

LinkKeeper::Record& LinkKeeper::record_of(const Link& link) {
    return records_.try_emplace(link.id(), Record{.last_used = link.opened()}).first->second;
}

} // namespace ibring
