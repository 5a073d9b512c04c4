// The initiator's side of gets and puts: the register, read and deregister pipeline.
//
// A transfer moves as a window of chunks. Each is pinned here unless the whole buffer already is, and
// pinned by the owner on request unless the handle's key reaches it. What cannot be pinned is copied.
#pragma once

#include "protocol/core.hpp"
#include "protocol/offers.hpp"
#include "protocol/routes.hpp"
#include "protocol/sender.hpp"
#include "protocol/striping.hpp"

namespace ibring {

template <Fabric F>
class Transfers {
public:
    Transfers(Core<F>& core, Sender<F>& sender, Routes<F>& routes)
        : core_(core), sender_(sender), routes_(routes), chunk_size_(core.chunk_size()) {}

    void start(Session<F>& s, Transfer& transfer) {
        TransferJob& job = s.transfers.emplace_back(transfer, &core_.heap);
        if (!read_handle(core_, job.handle, transfer.handle, transfer.remote, transfer.length)) {
            refuse(s, job);
        }
        ++(is_get(job) ? core_.counters.gets : core_.counters.puts);
        routes_.want_any(s);
        if (transfer.length > chunk_size_) {
            routes_.want_all(s);
        }
        core_.trace(Verbosity::transfers, s, "{} of {} bytes, {} of them pinned there",
                    is_get(job) ? "get" : "put", transfer.length, job.handle.pinned_length);
        core_.wake(s);
        if (s.transfers.size() <= active_jobs) {
            advance(s, job);
        }
    }

    void advance(Session<F>& s) {
        auto job = s.transfers.begin();
        for (std::size_t n = 0; n < active_jobs && job != s.transfers.end(); ++n) {
            advance(s, *job);
            if (job->chunks.empty() && job->opened == job->transfer.length) {
                core_.finish(job->transfer, job->status);
                job = s.transfers.erase(job);
            } else {
                ++job;
            }
        }
    }

    /// The owner answers a chunk's request. False if the record is malformed.
    bool on_answer(Session<F>& s, wire::Kind kind, Bytes payload) {
        const auto answer = wire::take<wire::Answer>(payload);
        const auto [job, chunk] = find(s, answer ? answer->request : 0);
        if (chunk == nullptr || !is_get(*job)) {
            return false;
        }
        if (kind == wire::Kind::chunk_grant) {
            if (chunk->stage != Chunk::Stage::awaiting_grant ||
                payload.size() != core_.capabilities.key_size) {
                return false;
            }
            std::ranges::copy(payload, chunk->grant.emplace().begin());
            chunk->stage = Chunk::Stage::keyed;
            launch(s, *job, *chunk);
            return true;
        }
        if (!awaits_owner(*chunk) || payload.empty() || payload.size() > chunk->length - chunk->copied) {
            return false;
        }
        std::ranges::copy(payload, job->transfer.local + chunk->offset + chunk->copied);
        chunk->copied += static_cast<std::uint32_t>(payload.size());
        chunk->stage = chunk->copied == chunk->length ? Chunk::Stage::finished : Chunk::Stage::awaiting_copy;
        return true;
    }

    /// False if no chunk awaits this reply.
    bool on_reply(Session<F>& s, const wire::Reply& reply) {
        const auto [job, chunk] = find(s, reply.request);
        if (chunk == nullptr || !awaits_owner(*chunk)) {
            return false;
        }
        if (reply.outcome != wire::Reply::done || is_get(*job)) {
            refuse(s, *job);
        }
        chunk->stage = Chunk::Stage::finished;
        return true;
    }

    /// The peer is gone, and its links are closed.
    void fail_all(Session<F>& s) {
        for (TransferJob& job : s.transfers) {
            for (Chunk& chunk : job.chunks) {
                unpin(s, chunk);
            }
            core_.finish(job.transfer, Status::peer_failed);
        }
        s.transfers.clear();
        s.replayed_chunks = 0;
    }

private:
    /// Later transfers to a peer wait their turn, which bounds the work of a pass.
    static constexpr std::size_t active_jobs = 16;

    static bool is_get(const TransferJob& job) { return job.transfer.direction == Transfer::Direction::get; }
    static bool awaits_owner(const Chunk& chunk) {
        return chunk.stage == Chunk::Stage::awaiting_grant || chunk.stage == Chunk::Stage::awaiting_copy;
    }
    static wire::Range range_of(const TransferJob& job, const Chunk& chunk) {
        return {chunk.request, job.handle.offer, job.transfer.remote + chunk.offset, chunk.length,
                chunk.copied};
    }
    [[nodiscard]] Access local_access(const TransferJob& job) const {
        return is_get(job) ? core_.capabilities.read_sink_access : Access::local_read;
    }

    std::pair<TransferJob*, Chunk*> find(Session<F>& s, std::uint64_t request) const {
        auto job = s.transfers.begin();
        for (std::size_t n = 0; n < active_jobs && job != s.transfers.end(); ++n, ++job) {
            const auto chunk = std::ranges::find(job->chunks, request, &Chunk::request);
            if (chunk != job->chunks.end()) {
                return {&*job, &*chunk};
            }
        }
        return {};
    }

    /// The job opens no more chunks, and ends when those it has are done.
    void refuse(Session<F>& s, TransferJob& job) {
        if (std::exchange(job.status, Status::refused) == Status::ok) {
            warn_of_refusal(core_, s, job.transfer.remote, job.transfer.length);
        }
        job.opened = job.transfer.length;
    }

    void advance(Session<F>& s, TransferJob& job) {
        for (auto chunk = job.chunks.begin(); chunk != job.chunks.end();) {
            step(s, job, *chunk);
            if (chunk->stage == Chunk::Stage::finished) {
                s.replayed_chunks -= chunk->replayed ? 1 : 0;
                release_remote(s, job, *chunk);
                release_first_chunk(s, job, *chunk);
                unpin(s, *chunk);
                chunk = job.chunks.erase(chunk);
            } else {
                ++chunk;
            }
        }
        // One registration at a time: between two, the next pass keeps the wire fed.
        while (job.opened < job.transfer.length && job.chunks.size() < core_.settings.pipeline_depth &&
               s.link != nullptr && open_chunk(s, job) && !job.chunks.back().local) {
        }
    }

    void step(Session<F>& s, TransferJob& job, Chunk& chunk) {
        if (chunk.flight == Flight::landed) {
            Link<F>* link = core_.find_link(chunk.link);
            if (link != nullptr) {
                link->transfer_bytes -= chunk.length;
            }
            core_.counters.*rail_bytes[chunk.rail] += chunk.length;
            chunk.stage = Chunk::Stage::finished;
        } else if (chunk.flight == Flight::lost) {
            chunk.flight = Flight::grounded;
            s.replayed_chunks += std::exchange(chunk.replayed, true) ? 0 : 1;
            ++core_.counters.replayed_chunks;
        }
        if (chunk.stage == Chunk::Stage::keyed && chunk.flight == Flight::grounded) {
            launch(s, job, chunk);
        } else if (chunk.stage == Chunk::Stage::copying_out) {
            copy_out(s, job, chunk);
        }
    }

    /// False if the job must wait for a chunk to end.
    bool open_chunk(Session<F>& s, TransferJob& job) {
        const Transfer& transfer = job.transfer;
        const bool goes_inline = !is_get(job) && transfer.length <= s.link->traits.max_inline;
        if (!std::exchange(job.prepared, true) && !goes_inline) {
            job.local = Offers<F>::pin_of(transfer.local_region, transfer.local, transfer.length);
            if (!job.local) {
                job.local =
                    core_.memory.cached(transfer.local, transfer.length, local_access(job), chunk_size_);
            }
        }
        const std::uint64_t into_region = transfer.remote + job.opened - job.handle.base;
        const std::uint64_t keyed =
            job.handle.pinned_length - std::min(job.handle.pinned_length, into_region);
        const auto length = static_cast<std::uint32_t>(
            std::min({transfer.length - job.opened, keyed == 0 ? UINT64_MAX : keyed,
                      longest_chunk(s, job, chunk_size_, keyed != 0)}));

        bool copy = keyed == 0 && !is_get(job);
        Pin local;
        if (!copy && !job.local && !goes_inline) {
            if (s.pinned_chunks >= 2 * core_.settings.pipeline_depth && !job.chunks.empty()) {
                return false;
            }
            local = pin_chunk(s, transfer.local + job.opened, length, local_access(job));
            if (!local && std::ranges::any_of(job.chunks, [](const Chunk& c) { return bool(c.local); })) {
                return false;
            }
            copy = !local;
        }
        Chunk& chunk = job.chunks.emplace_back();
        chunk.request = ++core_.last_request;
        chunk.offset = std::exchange(job.opened, job.opened + length);
        chunk.length = length;
        chunk.local = std::move(local);
        if (copy) {
            start_copy(s, job, chunk);
        } else if (keyed == 0) {
            chunk.stage = Chunk::Stage::awaiting_grant;
            sender_.send_control(s, wire::Kind::chunk_request, range_of(job, chunk));
        } else {
            launch(s, job, chunk);
        }
        return true;
    }

    Pin pin_chunk(Session<F>& s, std::byte* base, std::uint32_t length, Access access) {
        const std::size_t charge = core_.memory.charge(length, all_rails);
        Pin pin =
            pinned_bytes_ + charge <= core_.role_share() ? core_.memory.pin(base, length, access) : Pin{};
        if (pin) {
            pinned_bytes_ += charge;
            ++s.pinned_chunks;
            ++core_.counters.pipeline_chunks;
        }
        return pin;
    }

    void unpin(Session<F>& s, Chunk& chunk) {
        if (chunk.local) {
            pinned_bytes_ -= core_.memory.charge(chunk.length, all_rails);
            --s.pinned_chunks;
            chunk.local.reset();
        }
    }

    void launch(Session<F>& s, TransferJob& job, Chunk& chunk) {
        // A write from a lost link could still land, after this one's target has moved on.
        if (!is_get(job) && chunk.replayed && !s.losses_confirmed()) {
            return;
        }
        Link<F>* link = link_for_chunk(s, job, chunk);
        if (link == nullptr || !link->queue.has_room_for_transfer()) {
            return;
        }
        const Pin& pin = chunk.local ? chunk.local : job.local;
        if (chunk.length > link->traits.max_transfer || (!pin && chunk.length > link->traits.max_inline)) {
            start_copy(s, job, chunk); // It was cut for a link with wider limits.
            return;
        }
        auto target = core_.target_of(*link, chunk.grant ? *chunk.grant : job.handle.key);
        if (!target) {
            return;
        }
        const Buffer local{job.transfer.local + chunk.offset, chunk.length,
                           pin ? &pin.registration() : nullptr};
        const std::uint64_t remote = job.transfer.remote + chunk.offset;
        typename SendQueue<F>::Held held{.target = std::move(*target), .flight = &chunk.flight};
        chunk.link = link->id;
        chunk.rail = link->route.local;
        link->transfer_bytes += chunk.length;
        job.launched[chunk.rail] += chunk.length;
        if (is_get(job)) {
            link->queue.get(local, remote, std::move(held));
        } else {
            // Whatever follows a put must find its bytes there, and may travel on another link.
            const bool needs_proof =
                !link->traits.completes_remotely || core_.rails.size() > 1 || s.links.size() > 1;
            link->queue.put(local, remote, std::move(held),
                            needs_proof ? std::optional(link->mailbox.scratch()) : std::nullopt);
        }
    }

    void release_remote(Session<F>& s, TransferJob& job, Chunk& chunk) {
        if (std::exchange(chunk.grant, std::nullopt)) {
            sender_.send_control(s, wire::Kind::chunk_release,
                                 wire::ChunkRelease{chunk.request, job.handle.offer});
        }
    }

    /// The owner pinned the start of a long source unasked. It is released once this job has read all of it.
    void release_first_chunk(Session<F>& s, TransferJob& job, const Chunk& chunk) {
        const Handle& handle = job.handle;
        if (is_get(job) && handle.pinned_length < handle.length &&
            job.transfer.remote + chunk.offset - handle.base < handle.pinned_length) {
            job.first_chunk_read += chunk.length;
            if (job.first_chunk_read == handle.pinned_length) {
                sender_.send_control(s, wire::Kind::chunk_release,
                                     wire::ChunkRelease{wire::ChunkRelease::first_chunk, handle.offer});
            }
        }
    }

    void start_copy(Session<F>& s, TransferJob& job, Chunk& chunk) {
        ++core_.counters.copied_chunks;
        release_remote(s, job, chunk);
        if (is_get(job)) {
            chunk.stage = Chunk::Stage::awaiting_copy;
            sender_.send_control(s, wire::Kind::copy_request, range_of(job, chunk));
        } else {
            chunk.stage = Chunk::Stage::copying_out;
            copy_out(s, job, chunk);
        }
    }

    void copy_out(Session<F>& s, TransferJob& job, Chunk& chunk) {
        const std::size_t piece = core_.settings.eager_limit - sizeof(wire::Range);
        while (chunk.copied < chunk.length) {
            const Bytes bytes(job.transfer.local + chunk.offset + chunk.copied,
                              std::min<std::size_t>(piece, chunk.length - chunk.copied));
            const wire::Range range = range_of(job, chunk);
            if (!sender_.try_data(s, wire::Kind::put_data, 0, {wire::bytes_of(range), bytes})) {
                return;
            }
            chunk.copied += static_cast<std::uint32_t>(bytes.size());
        }
        chunk.stage = Chunk::Stage::awaiting_copy;
    }

    static constexpr std::array<std::uint64_t Counters::*, max_rails> rail_bytes{
        &Counters::rail0_bytes, &Counters::rail1_bytes, &Counters::rail2_bytes, &Counters::rail3_bytes};

    Core<F>& core_;
    Sender<F>& sender_;
    Routes<F>& routes_;
    std::size_t chunk_size_;
    std::size_t pinned_bytes_ = 0;
};

} // namespace ibring
