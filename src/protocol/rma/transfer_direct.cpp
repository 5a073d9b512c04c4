// Transfers that are one request, and need no job unless their link is lost.
#include "protocol/rma/transfers.hpp"

#include <algorithm>

namespace ibring {

void Transfers::start(Transfer& transfer) {
    ++(transfer.direction == Transfer::Direction::get ? context_.counters.gets : context_.counters.puts);
    std::optional<Pinning::Choice> local;
    if (!try_direct(transfer, local)) {
        start_job(transfer, transfer.handle, std::move(local));
    }
}

/// Choosing counts a use of the local buffer, so a choice that was made is left in `local`.
bool Transfers::try_direct(Transfer& transfer, std::optional<Pinning::Choice>& local) {
    Link* const link = session_.carrier();
    const bool jobs_come_first = !queues_[0].waiting.empty() || !to_launch_.empty();
    if (link == nullptr || link->fault() || link->room_for_transfer() || jobs_come_first ||
        context_.log.shows(Verbosity::transfers)) {
        return false;
    }
    const std::uint64_t longest = std::min(
        {first_chunk_size, services_.pinning.chunk_size(), std::size_t{link->traits().max_transfer}});
    std::list<DirectTransfer>& spare = services_.spare_transfers;
    DirectTransfer& direct = spare.empty() ? spare.emplace_front() : spare.front();
    Handle& handle = direct.handle;
    if (transfer.length == 0 || transfer.length > longest ||
        !read_handle(context_, handle, transfer.handle, transfer.remote, transfer.length) ||
        handle.pinned_length != handle.length || handle.pushed_length != 0) {
        return false;
    }
    local = choose_local(transfer, *link);
    const bool goes_inline =
        transfer.direction == Transfer::Direction::put && transfer.length <= link->traits().max_inline;
    if (!local->whole && !goes_inline) {
        return false;
    }
    auto target = link->import_key(context_.key_bytes(handle.key));
    if (!target) {
        session_.wake(); // The link is at fault now.
        return false;
    }
    const Buffer buffer{transfer.local, static_cast<std::uint32_t>(transfer.length),
                        local->whole ? &local->whole.registration() : nullptr};
    post(*link, transfer, buffer, std::move(*target), 0, direct);

    direct.owner = this;
    direct.transfer = &transfer;
    direct.place = spare.begin();
    direct.rail = link->route().local;
    direct.local = std::move(local->whole);
    direct.claim = {session_, Session::Claim::On::link};
    direct_.splice(direct_.end(), spare, direct.place);
    return true;
}

void DirectTransfer::on_end(bool landed) {
    owner->on_end(*this, landed);
}

void Transfers::on_end(DirectTransfer& direct, bool landed) {
    if (landed) {
        count_bytes(direct.rail, direct.transfer->length);
        finish(services_.finished, *direct.transfer, Status::ok);
        direct.local.reset();
    } else {
        ++context_.counters.replayed_chunks;
        start_job(*direct.transfer, &direct.handle, Pinning::Choice{std::move(direct.local)},
                  {session_, Session::Claim::On::recovery});
        session_.wake();
    }
    direct.claim = {};
    services_.spare_transfers.splice(services_.spare_transfers.begin(), direct_, direct.place);
}

} // namespace ibring
