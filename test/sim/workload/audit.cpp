#include "sim/workload/audit.hpp"

namespace ibring::sim {

std::string unsettled_credits(Process& sender, Process& receiver) {
    const auto* out = sender.session(receiver.id());
    const auto* in = receiver.session(sender.id());
    if (out == nullptr || in == nullptr) {
        return {};
    }
    if (out->has_jobs() || out->pinned_chunks != 0 || out->open_grants != 0 || !in->early.empty()) {
        return "a finished transfer or record has left something behind";
    }
    // With nothing left to say but news of lost links, neither end repairs them.
    if (!out->depends_on_peer() && !out->losses_confirmed()) {
        return {};
    }
    if (out->depends_on_peer() || in->released.sequence != out->next_sequence) {
        return fmt::format("{} records were sent, {} taken and {} acknowledged", out->next_sequence,
                           in->released.sequence, out->acked);
    }
    for (auto* link : out->links) {
        const auto far =
            std::ranges::find(in->links, link->traits.name, [](auto* l) { return l->traits.name; });
        if (far == in->links.end() || !sender.node.links.at(link->id)->path_works()) {
            continue;
        }
        // An idle sender reads its mailbox only when it next lacks a credit, and a report may land that late.
        if (const auto report = link->mailbox.read()) {
            link->note_credits(report->credits - link->credits_returned);
        }
        // Up to half a window may wait for a record to ride on.
        const std::uint64_t out_there = link->credits_spent - link->credits_returned;
        if (link->credits_spent != (*far)->reposted || out_there > link->window / 2 + 1) {
            return fmt::format("{} credits were spent, {} reposted and {} returned", link->credits_spent,
                               (*far)->reposted, link->credits_returned);
        }
    }
    return {};
}

} // namespace ibring::sim
