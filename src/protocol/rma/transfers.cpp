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

constexpr std::array<std::uint64_t Counters::*, max_rails> rail_bytes{
    &Counters::rail0_bytes, &Counters::rail1_bytes, &Counters::rail2_bytes, &Counters::rail3_bytes};

} // namespace

std::uint64_t Transfers::Job::keyed_from(std::uint64_t offset) const {
    const std::uint64_t into_region = transfer.remote + offset - handle.base;
    return handle.pinned_length - std::min(handle.pinned_length, into_region);
}

void Transfers::start(Transfer& transfer) {
    Job& job = jobs_.emplace_back(transfer);
    job.place = std::prev(jobs_.end());
    ++(job.is_get() ? context_.counters.gets : context_.counters.puts);
    if (!read_handle(context_, job.handle, transfer.handle, transfer.remote, transfer.length)) {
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

void Transfers::prepare(Job& job, const Link& link) {
    const Transfer& transfer = job.transfer;
    job.is_prepared = true;
    if (job.is_get() || transfer.length > link.traits().max_inline) {
        job.local.whole = Offers::pin_of(transfer.local_region, transfer.local, transfer.length);
        if (!job.local.whole) {
            job.local = services_.pinning.choose(transfer.local, transfer.length, local_access(job));
        }
    }
}

/// False if the job must wait for one of its chunks to end.
bool Transfers::open_chunk(Job& job, const Link& link) {
    if (!job.is_prepared) {
        prepare(job, link);
    }
    const Transfer& transfer = job.transfer;
    const bool is_keyed = job.keyed_from(job.opened) != 0;
    // An owner that has pinned nothing would rather copy, and then nothing need be pinned here either.
    const bool by_records =
        !is_keyed && (!job.is_get() || job.local.copy ||
                      (job.handle.pinned_length == 0 && services_.pinning.prefers_copy(transfer.length)));
    const bool goes_inline = !job.is_get() && transfer.length <= link.traits().max_inline;
    bool is_staged = !by_records && job.local.copy;
    Pinning::Chunk pin;
    if (!by_records && !is_staged && !goes_inline && !job.local.whole) {
        if (pinned_chunks_ >= 2 * context_.settings.pipeline_depth && !job.chunks.empty()) {
            return false;
        }
        pin = services_.pinning.pin_chunk(Pinning::Role::local, transfer.local + job.opened,
                                          chunk_length(job, false), local_access(job));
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
    } else if (keyed != 0 && job.local.whole && session_.routes().ordinary() <= 1 &&
               session_.state() != Session::State::recovering) {
        longest = UINT32_MAX; // With both sides pinned and one way to go, nothing is gained by splitting.
    } else if (!job.local.copy && (!job.local.whole || job.needs_owner)) {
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

Access Transfers::local_access(const Job& job) const {
    return job.is_get() ? context_.capabilities.read_sink_access : Access::local_read;
}

wire::Range Transfers::range_of(const Chunk& chunk) {
    return {chunk.request, chunk.job.handle.offer, chunk.job.transfer.remote + chunk.offset, chunk.length,
            chunk.copied};
}

/// The chunk stays in `to_launch_` if it cannot go yet.
void Transfers::launch(Chunk& chunk) {
    Job& job = chunk.job;
    // A write from a lost link could still land, after this one's target has moved on.
    if (!job.is_get() && chunk.repeated && !session_.losses_confirmed()) {
        session_.wait_for({Resource::credits});
        return;
    }
    Link* link =
        session_.links().size() > 1 && job.transfer.length > first_chunk_size
            ? link_for_stripe(session_, chunk.length, job.transfer.length - chunk.offset, job.launched)
            : main_link(session_);
    if (link == nullptr || link->fault()) {
        return;
    }
    if (const Blocked full = link->room_for_transfer()) {
        session_.wait_for(full);
        return;
    }
    Buffer local{job.transfer.local + chunk.offset, chunk.length};
    if (chunk.pin || job.local.whole) {
        local.registration = chunk.pin ? &chunk.pin.registration() : &job.local.whole.registration();
    }
    const bool fits =
        chunk.is_staged || local.registration != nullptr || chunk.length <= link->traits().max_inline;
    if (!fits || chunk.length > link->traits().max_transfer) {
        start_copy(chunk); // It was cut for a link with wider limits.
        return;
    }
    if (chunk.is_staged) {
        if (!stage(chunk, *link)) {
            return;
        }
        local = {chunk.staging.data(), chunk.length, chunk.staging.registration()};
    }
    auto target = link->import_key(context_.key_bytes(chunk.grant ? *chunk.grant : job.handle.key));
    if (!target) {
        session_.wake();
        return;
    }
    chunk.ListHook<Chunk>::unlink();
    chunk.rail = link->route().local;
    job.launched[chunk.rail] += chunk.length;
    const std::uint64_t remote = job.transfer.remote + chunk.offset;
    if (job.is_get()) {
        link->get(local, remote, std::move(*target), chunk);
    } else {
        // Whatever follows a put must find its bytes there, and may reach the peer through another adapter.
        const bool needs_proof = !link->traits().completes_remotely || session_.routes().ordinary() != 1 ||
                                 session_.links().size() > 1;
        link->put(local, remote, std::move(*target), chunk, needs_proof);
    }
}

/// False if the chunk must wait, or has gone another way.
bool Transfers::stage(Chunk& chunk, Link& link) {
    chunk.staging = link.pools().lease_staging();
    if (chunk.staging && !chunk.job.is_get()) {
        std::memcpy(chunk.staging.data(), chunk.job.transfer.local + chunk.offset, chunk.length);
    } else if (!chunk.staging && link.pools().has_staging()) {
        session_.wait_for({Resource::staging_buffers, link.route().local});
    } else if (!chunk.staging) {
        start_copy(chunk);
    }
    return bool(chunk.staging);
}

void Transfers::on_end(Chunk& chunk, bool landed) {
    if (!landed) {
        ++context_.counters.replayed_chunks;
        chunk.staging = {};
        chunk.repeated = {session_, Session::Claim::On::recovery};
        to_launch_.push_back(chunk);
        session_.wake();
        return;
    }
    context_.counters.*rail_bytes[chunk.rail] += chunk.length;
    if (chunk.staging) {
        ++context_.counters.staged_chunks;
        if (chunk.job.is_get()) {
            std::memcpy(chunk.job.transfer.local + chunk.offset, chunk.staging.data(), chunk.length);
        }
    }
    finish_chunk(chunk);
}

void Transfers::start_copy(Chunk& chunk) {
    ++context_.counters.copied_chunks;
    chunk.ListHook<Chunk>::unlink();
    release_grant(chunk);
    if (chunk.job.is_get()) {
        awaiting_owner_.push_back(chunk);
        session_.send_control(Kind::copy_request, {wire::bytes_of(range_of(chunk))});
    } else {
        to_copy_.push_back(chunk);
        session_.wake();
    }
}

void Transfers::copy_out() {
    while (!to_copy_.empty()) {
        Chunk& chunk = to_copy_.front();
        while (chunk.copied < chunk.length) {
            const Bytes rest(chunk.job.transfer.local + chunk.offset + chunk.copied,
                             chunk.length - chunk.copied);
            const std::size_t sent =
                session_.send_bulk(Kind::put_data, wire::bytes_of(range_of(chunk)), rest);
            if (sent == 0) {
                return;
            }
            chunk.copied += static_cast<std::uint32_t>(sent);
        }
        to_copy_.pop_front();
        awaiting_owner_.push_back(chunk);
    }
}

Transfers::Chunk* Transfers::find_awaiting(std::uint64_t request) {
    const auto found = std::ranges::find(awaiting_owner_, request, &Chunk::request);
    return found == awaiting_owner_.end() ? nullptr : &*found;
}

bool Transfers::on_answer(Kind kind, Bytes payload) {
    const auto answer = wire::take<wire::Answer>(payload);
    Chunk* chunk = answer ? find_awaiting(answer->request) : nullptr;
    if (answer && chunk == nullptr && kind == Kind::copy_data && (answer->request & wire::pushed) != 0) {
        return pushes_.keep(answer->request & ~wire::pushed, payload);
    }
    if (chunk == nullptr || !chunk->job.is_get()) {
        return false;
    }
    if (kind == Kind::chunk_grant) {
        if (!chunk->awaits_grant || payload.size() != context_.capabilities.key_size) {
            return false;
        }
        chunk->awaits_grant = false;
        chunk->grant = std::make_unique<RemoteKey>();
        std::ranges::copy(payload, chunk->grant->begin());
        chunk->ListHook<Chunk>::unlink();
        to_launch_.push_back(*chunk);
        launch(*chunk);
        return true;
    }
    // The owner may answer a request for a grant with the bytes themselves.
    if (payload.empty() || payload.size() > chunk->length - chunk->copied) {
        return false;
    }
    chunk->awaits_grant = false;
    std::memcpy(chunk->job.transfer.local + chunk->offset + chunk->copied, payload.data(), payload.size());
    chunk->copied += static_cast<std::uint32_t>(payload.size());
    if (chunk->copied == chunk->length) {
        finish_chunk(*chunk);
    }
    return true;
}

bool Transfers::on_reply(const wire::Reply& reply) {
    Chunk* chunk = find_awaiting(reply.request);
    if (chunk == nullptr) {
        const bool ends_push = (reply.request & wire::pushed) != 0;
        if (ends_push) {
            pushes_.claim(reply.request &
                          ~wire::pushed); // Its offer was withdrawn, and the rest will not come.
        }
        return ends_push;
    }
    if (reply.outcome != wire::Reply::done || chunk->job.is_get()) {
        refuse(chunk->job);
    }
    finish_chunk(*chunk);
    return true;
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

void Transfers::release_grant(Chunk& chunk) {
    if (chunk.grant) {
        chunk.grant.reset();
        const wire::ChunkRelease release{chunk.request, chunk.job.handle.offer};
        session_.send_control(Kind::chunk_release, {wire::bytes_of(release)});
    }
}

void Transfers::finish_chunk(Chunk& chunk) {
    Job& job = chunk.job;
    release_grant(chunk);
    // The owner pinned the start of a long source unasked. It is released once this job has read all of it.
    if (job.is_get() && job.handle.pinned_length < job.handle.length && job.keyed_from(chunk.offset) != 0) {
        job.first_chunk_read += chunk.length;
        if (job.first_chunk_read == job.handle.pinned_length) {
            const wire::ChunkRelease release{wire::ChunkRelease::first_chunk, job.handle.offer};
            session_.send_control(Kind::chunk_release, {wire::bytes_of(release)});
        }
    }
    pinned_chunks_ -= chunk.pin ? 1 : 0;
    job.chunks.remove_if([&](const Chunk& other) { return &other == &chunk; });
    finish_if_done(job);
    if (!jobs_.empty()) {
        session_.wake();
    }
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
    jobs_.clear();
    pinned_chunks_ = 0;
    for (Queue& queue : queues_) {
        queue.active = 0;
    }
}

} // namespace ibring
