// Moving one chunk of a transfer: by the device, through a staging buffer, or in records.
#include "protocol/rma/transfers.hpp"

#include <algorithm>

namespace ibring {
namespace {

using wire::Kind;

constexpr std::array<std::uint64_t Counters::*, max_rails> rail_bytes{
    &Counters::rail0_bytes, &Counters::rail1_bytes, &Counters::rail2_bytes, &Counters::rail3_bytes};

} // namespace

wire::Range Transfers::range_of(const Chunk& chunk) {
    return {chunk.request, chunk.job.handle.offer, chunk.job.transfer.remote + chunk.offset, chunk.length,
            chunk.copied};
}

/// The chunk stays in `to_launch_` if it cannot go yet.
void Transfers::launch(Chunk& chunk) {
    Job& job = chunk.job;
    // A write from a lost link could still land, after this one's target has moved on.
    if (!job.is_get() && (chunk.repeated || job.repeated) && !session_.losses_confirmed()) {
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
    if (chunk.pin || job.local->whole) {
        local.registration = chunk.pin ? &chunk.pin.registration() : &job.local->whole.registration();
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
    post(*link, job.transfer, local, std::move(*target), chunk.offset, chunk);
}

void Transfers::post(Link& link, const Transfer& transfer, Buffer local, RemoteTarget target,
                     std::uint64_t offset, RdmaRequest& request) {
    if (transfer.direction == Transfer::Direction::get) {
        link.get(local, transfer.remote + offset, std::move(target), request);
        return;
    }
    // Whatever follows a put must find its bytes there, and may reach the peer through another adapter.
    const bool needs_proof =
        !link.traits().completes_remotely || session_.routes().ordinary() != 1 || session_.links().size() > 1;
    link.put(local, transfer.remote + offset, std::move(target), request, needs_proof);
}

void Transfers::count_bytes(Rail rail, std::uint64_t bytes) {
    context_.counters.*rail_bytes[rail] += bytes;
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
    count_bytes(chunk.rail, chunk.length);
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

} // namespace ibring
