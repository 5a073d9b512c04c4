// Posting receives, and turning the device's completions into the protocol's.
#include "fabric/verbs/fabric.hpp"
#include "fabric/verbs/queues/receive_chains.hpp"

#include <algorithm>

namespace ibring::verbs {
namespace {

WorkStatus status_of(ibv_wc_status status) {
    switch (status) {
    case IBV_WC_WR_FLUSH_ERR:
        return WorkStatus::flushed;
    case IBV_WC_LOC_LEN_ERR:
    case IBV_WC_LOC_PROT_ERR:
    case IBV_WC_LOC_ACCESS_ERR:
    case IBV_WC_REM_INV_REQ_ERR:
    case IBV_WC_REM_ACCESS_ERR:
        return WorkStatus::rejected;
    default:
        return WorkStatus::unreachable;
    }
}

} // namespace

void VerbsFabric::post_shared_receives(Rail rail, std::span<const Receive> receives) {
    const LocalPort& local = hardware_.rails[rail];
    const int error = post_chains(rail, receives, [&](ibv_recv_wr* chain, ibv_recv_wr** refused) {
        return ibv_post_srq_recv(local.receives.get(), chain, refused);
    });
    if (error != 0 && !local.adapter.dead) [[unlikely]] {
        raise({.kind = Event::Kind::rail_down,
               .route = {rail},
               .cause = passing_error("", "post a receive", error).cause()});
    }
}

void VerbsFabric::post_receives(Link& link, std::span<const Receive> receives) {
    check(link, post_chains(link.route.local, receives, [&](ibv_recv_wr* chain, ibv_recv_wr** refused) {
              return ibv_post_recv(link.receiver(), chain, refused);
          }));
}

std::size_t VerbsFabric::translate(Inbox& inbox, std::size_t count, Completion* out) {
    std::size_t kept = 0;
    for (const ibv_wc& entry : std::span(polled_).first(count)) {
        if (entry.qp_num != inbox.recent_queue_pair && !identify(inbox, entry)) [[unlikely]] {
            continue;
        }
        Completion& completion = out[kept++];
        completion = {entry.wr_id, inbox.recent_link, entry.byte_len, WorkStatus::ok, nullptr};
        if (entry.status != IBV_WC_SUCCESS) [[unlikely]] {
            completion.length = 0;
            completion.status = status_of(entry.status);
            completion.cause = ibv_wc_status_str(entry.status);
            if (completion.link == 0 && !inbox.datagrams->note_failure(entry.wr_id)) {
                --kept;
            }
        }
    }
    return kept;
}

/// Sets the inbox's recent link. False if the completion is not the protocol's business.
bool VerbsFabric::identify(Inbox& inbox, const ibv_wc& entry) {
    if (inbox.datagrams && entry.qp_num == inbox.datagrams->number()) {
        inbox.recent_queue_pair = entry.qp_num;
        inbox.recent_link = 0;
        return true;
    }
    auto found = inbox.by_queue_pair.find(entry.qp_num);
    if (found == inbox.by_queue_pair.end()) {
        collect_notices();
        handover_.raise();
        found = inbox.by_queue_pair.find(entry.qp_num);
        if (found == inbox.by_queue_pair.end()) {
            return false;
        }
    }
    Link& link = *found->second;
    if (link.state == Link::State::proving) {
        end_proof(link, entry);
        return false;
    }
    if (link.state == Link::State::opening) {
        if (entry.status != IBV_WC_SUCCESS && !capabilities_.shared_receives) {
            return false; // Our own empty receive, on a link that never opened.
        }
        note_heard(link);
    }
    inbox.recent_link = link.id;
    inbox.recent_queue_pair = link.short_reads ? no_queue_pair : entry.qp_num;
    return !link.short_reads || link.short_reads->finish(entry);
}

void VerbsFabric::read_wider(Link& link, Buffer buffer, std::uint64_t address, std::uint32_t key, Work work) {
    const ShortReads::Wide wide = link.short_reads->widen(buffer, address, work);
    check(link, link.post_own(IBV_WR_RDMA_READ, wide.sink, wide.address, key, {work.id, true}));
}

/// Entries may have been lost, so nothing on the queue can be trusted to complete.
void VerbsFabric::poll_failed(Rail rail) {
    if (!inboxes_[rail].broken) {
        inboxes_[rail].broken = true;
        handover_.order({.kind = Order::Kind::queue_broken, .route = {rail}});
    }
}

std::size_t VerbsFabric::unstash(Inbox& inbox, std::span<Completion> completions) {
    const std::size_t count = std::min(completions.size(), inbox.stash.size());
    for (Completion& completion : completions.first(count)) {
        completion = inbox.stash.front();
        inbox.stash.pop_front();
    }
    inbox.has_stash = !inbox.stash.empty();
    return count;
}

// This ends, since the protocol posts nothing meanwhile.
void VerbsFabric::stash_all(Inbox& inbox) {
    std::array<Completion, batch> completions;
    for (int count = 0; (count = ibv_poll_cq(inbox.queue, batch, polled_.data())) > 0;) {
        const std::size_t kept = translate(inbox, static_cast<std::size_t>(count), completions.data());
        inbox.stash.insert(inbox.stash.end(), completions.begin(), completions.begin() + kept);
    }
    inbox.has_stash = !inbox.stash.empty();
}

} // namespace ibring::verbs
