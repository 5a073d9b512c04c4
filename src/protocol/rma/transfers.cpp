// A transfer as a whole: when it may start, and how it is cut into chunks.
#include "protocol/rma/transfers.hpp"

#include <algorithm>

namespace ibring {
namespace {

using wire::Kind;

constexpr std::size_t most_direct_jobs = 64;
constexpr std::size_t most_jobs_needing_owner = 16;
constexpr std::uint64_t longest_by_datagram = 4 * kib;
/// Where a link is judged by how long its requests take, none may take long on a healthy one.
constexpr std::uint64_t longest_timed_request = 16 * mib;

} // namespace

std::uint64_t Transfers::Job::keyed_from(std::uint64_t offset) const {
    const std::uint64_t into_region = transfer.remote + offset - handle.base;
    return handle.pinned_length - std::min(handle.pinned_length, into_region);
}

[[gnu::noinline]] void Transfers::start_job(Transfer& transfer, const void* handle,
                                            std::optional<Pinning::Choice> local, Session::Claim repeated) {
    Job& job = jobs_.emplace_back(transfer);
    job.place = std::prev(jobs_.end());
    job.local = std::move(local);
    job.repeated = std::move(repeated);
    if (!read_handle(context_, job.handle, handle, transfer.remote, transfer.length)) {
        refuse(job);
    }
    context_.trace(Verbosity::transfers, session_.peer(), "{} of {} bytes, {} of them pinned there",
                   job.is_get() ? "get" : "put", transfer.length, job.handle.pinned_length);
    if (job.handle.pushed_length != 0 && job.status == Status::ok) {
        take_push(job);
    }
    if (job.opened == transfer.length && job.chunks.empty()) {
        finish(services_.finished, transfer, job.status);
        jobs_.pop_back();
        return;
    }
    job.needs_owner = job.keyed_from(0) < transfer.length;
    job.claim = {session_, Session::Claim::On::peer};
    if (transfer.length > services_.pinning.chunk_size()) {
        session_.want_all_routes();
    }
    Queue& queue = queues_[job.needs_owner ? 1 : 0];
    const std::size_t most = job.needs_owner ? most_jobs_needing_owner : most_direct_jobs;
    if (job.opened == 0 && (!queue.waiting.empty() || queue.active >= most)) {
        queue.waiting.push_back(job);
        return;
    }
    ++queue.active;
    if (job.opened != transfer.length) {
        queue.opening.push_back(job);
        open_chunks(job);
    }
}

/// Makes the pushed bytes the job's first chunk, unless it does not want them all or has missed them.
void Transfers::take_push(Job& job) {
    const Transfer& transfer = job.transfer;
    const auto length = static_cast<std::uint32_t>(job.handle.pushed_length);
    const auto early = job.is_get() && transfer.remote == job.handle.base && transfer.length >= length
                           ? pushes_.claim(job.handle.offer)
                           : std::nullopt;
    if (!early || early->size() > length) {
        return;
    }
    std::copy(early->begin(), early->end(), transfer.local);
    job.opened = length;
    if (early->size() < length) {
        Chunk& chunk = job.chunks.emplace_back(*this, job);
        chunk.request = wire::pushed | job.handle.offer;
        chunk.length = length;
        chunk.copied = static_cast<std::uint32_t>(early->size());
        awaiting_owner_.push_back(chunk);
    }
}

void Transfers::serve() {
    if (jobs_.empty()) {
        return;
    }
    for (auto chunk = to_launch_.begin(); chunk != to_launch_.end();) {
        launch(*chunk++);
    }
    copy_out();
    admit(queues_[0], most_direct_jobs);
    admit(queues_[1], most_jobs_needing_owner);
    for (Queue& queue : queues_) {
        for (auto job = queue.opening.begin(); job != queue.opening.end();) {
            open_chunks(*job++);
        }
    }
}

void Transfers::admit(Queue& queue, std::size_t most) {
    for (; !queue.waiting.empty() && queue.active < most; ++queue.active) {
        queue.opening.splice(queue.opening.end(), queue.waiting, queue.waiting.begin());
    }
}

bool Transfers::goes_by_datagram(const Job& job) const {
    return session_.is_crowded_out() && job.opened == 0 && job.transfer.length <= longest_by_datagram;
}

void Transfers::open_chunks(Job& job) {
    if (goes_by_datagram(job)) {
        job.link_claim = {};
        job.unlink();
        start_copy(add_chunk(job, static_cast<std::uint32_t>(job.transfer.length)));
        return;
    }
    if (!job.link_claim) {
        job.link_claim = {session_, Session::Claim::On::link};
    }
    const Link* link = main_link(session_);
    while (link != nullptr && job.chunks.size() < context_.settings.pipeline_depth &&
           open_chunk(job, *link)) {
        if (job.opened == job.transfer.length) {
            job.unlink();
            return;
        }
        // One registration at a time: between two, a pass keeps the wire fed.
        if (job.chunks.back().pin) {
            session_.wake();
            return;
        }
    }
}

Pinning::Choice Transfers::choose_local(const Transfer& transfer, const Link& link) {
    if (transfer.direction == Transfer::Direction::put && transfer.length <= link.traits().max_inline) {
        return {};
    }
    if (Pin window = Offers::pin_of(transfer.local_region, transfer.local, transfer.length)) {
        return {std::move(window)};
    }
    return services_.pinning.choose(transfer.local, transfer.length, local_access(transfer));
}

/// False if the job must wait for one of its chunks to end.
bool Transfers::open_chunk(Job& job, const Link& link) {
    const Transfer& transfer = job.transfer;
    if (!job.local) {
        job.local = choose_local(transfer, link);
    }
    const bool is_keyed = job.keyed_from(job.opened) != 0;
    // An owner that has pinned nothing would rather copy, and then nothing need be pinned here either.
    const bool by_records =
        !is_keyed && (!job.is_get() || job.local->copy ||
                      (job.handle.pinned_length == 0 && services_.pinning.prefers_copy(transfer.length)));
    const bool goes_inline = !job.is_get() && transfer.length <= link.traits().max_inline;
    bool is_staged = !by_records && job.local->copy;
    Pinning::Chunk pin;
    if (!by_records && !is_staged && !goes_inline && !job.local->whole) {
        if (pinned_chunks_ >= 2 * context_.settings.pipeline_depth && !job.chunks.empty()) {
            return false;
        }
        pin = services_.pinning.pin_chunk(Pinning::Role::local, transfer.local + job.opened,
                                          chunk_length(job, false), local_access(transfer));
        if (!pin && std::ranges::any_of(job.chunks, [](const Chunk& chunk) { return bool(chunk.pin); })) {
            return false;
        }
        is_staged = !pin;
    }

    Chunk& chunk = add_chunk(job, chunk_length(job, is_staged && is_keyed));
    chunk.is_staged = is_staged && is_keyed;
    chunk.pin = std::move(pin);
    pinned_chunks_ += chunk.pin ? 1 : 0;
    if (is_keyed) {
        to_launch_.push_back(chunk);
        launch(chunk);
    } else if (by_records || is_staged) {
        start_copy(chunk);
    } else {
        chunk.awaits_grant = true;
        awaiting_owner_.push_back(chunk);
        session_.send_control(Kind::chunk_request, {wire::bytes_of(range_of(chunk))});
    }
    return true;
}

Transfers::Chunk& Transfers::add_chunk(Job& job, std::uint32_t length) {
    Chunk& chunk = job.chunks.emplace_back(*this, job);
    chunk.request = ++services_.last_request;
    chunk.offset = job.opened;
    chunk.length = length;
    job.opened += length;
    return chunk;
}

std::uint32_t Transfers::chunk_length(const Job& job, bool is_staged) const {
    const std::uint64_t keyed = job.keyed_from(job.opened);
    const std::uint64_t chunk_size = services_.pinning.chunk_size();
    std::uint64_t longest = chunk_size;
    if (is_staged) {
        longest = RailPools::staging_size;
    } else if (keyed != 0 && job.local->whole && session_.routes().ordinary() <= 1 &&
               session_.state() != Session::State::recovering) {
        longest = UINT32_MAX; // With both sides pinned and one way to go, nothing is gained by splitting.
    } else if (!job.local->copy && (!job.local->whole || job.needs_owner)) {
        // Chunks that must be pinned start small, so that the wire does not wait for a long registration.
        longest = std::min(chunk_size, std::max<std::uint64_t>(first_chunk_size, job.opened));
    }
    for (const Link* link : session_.links()) {
        longest = std::min({longest, std::uint64_t{link->traits().max_transfer},
                            link->traits().completes_remotely ? UINT64_MAX : longest_timed_request});
    }
    return static_cast<std::uint32_t>(
        std::min({longest, job.transfer.length - job.opened, keyed == 0 ? UINT64_MAX : keyed}));
}

Access Transfers::local_access(const Transfer& transfer) const {
    return transfer.direction == Transfer::Direction::get ? context_.capabilities.read_sink_access
                                                          : Access::local_read;
}

/// The job opens no more chunks, and ends when those it has are done.
void Transfers::refuse(Job& job) {
    if (job.status == Status::ok) {
        warn_of_refusal(services_.directory, session_.peer(), job.transfer.remote, job.transfer.length);
    }
    job.status = Status::refused;
    job.opened = job.transfer.length;
    job.unlink();
}

void Transfers::finish_if_done(Job& job) {
    if (job.chunks.empty() && job.opened == job.transfer.length) {
        --queues_[job.needs_owner ? 1 : 0].active;
        finish(services_.finished, job.transfer, job.status);
        jobs_.erase(job.place);
    }
}

void Transfers::fail_all() {
    for (const Job& job : jobs_) {
        finish(services_.finished, job.transfer, Status::peer_failed);
    }
    for (const DirectTransfer& direct : direct_) {
        finish(services_.finished, *direct.transfer, Status::peer_failed);
    }
    jobs_.clear();
    direct_.clear();
    pinned_chunks_ = 0;
    for (Queue& queue : queues_) {
        queue.active = 0;
    }
}

} // namespace ibring
