#include "sim/workload/audit.hpp"

#include <algorithm>

namespace ibring::sim {

std::string unsettled_credits(Process& sender, Process& receiver) {
    Session* out = sender.session(receiver.id());
    const Session* in = receiver.session(sender.id());
    if (out == nullptr || !out->is_alive()) {
        return {};
    }
    // An idle sender reads its mailbox only when it next lacks a credit, and a report may land that late.
    sender.engine();
    out->poll_reports();
    const Outbound& messages = out->stream().out(wire::Lane::messages);
    if (out->depends_on_peer()) {
        return fmt::format("something is left behind: {} records were sent, and {} have landed",
                           messages.next(), messages.landed());
    }
    // With nothing left to say but news of lost links, neither end repairs them.
    if (in == nullptr || !out->losses_confirmed()) {
        return {};
    }
    if (in->next_message() != messages.next() || in->stream().in(wire::Lane::messages).has_kept()) {
        return fmt::format("{} records were sent, and {} taken", messages.next(), in->next_message());
    }
    for (const Link* link : out->links()) {
        const auto far = std::ranges::find(in->links(), link->traits().name,
                                           [](const Link* l) { return l->traits().name; });
        if (far == in->links().end() || !sender.node.links.at(link->id())->path_works()) {
            continue;
        }
        // Up to half a window may wait for a record to ride on.
        const SendCredits& credits = link->send_credits();
        if (credits.spent() != (*far)->receive_credits().reposted() ||
            credits.outstanding() > credits.window() / 2 + 1) {
            return fmt::format("{} credits were spent, {} reposted, and {} are not back", credits.spent(),
                               (*far)->receive_credits().reposted(), credits.outstanding());
        }
    }
    return {};
}

} // namespace ibring::sim
