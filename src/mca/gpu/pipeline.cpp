#include "mca/gpu/pipeline.hpp"

#include "mca/gpu/accelerator.hpp"
#include "mca/gpu/pull_messages.hpp"
#include "mca/module.hpp"
#include "mca/rdma/completion.hpp"

#include <algorithm>

namespace ibring::mca {

using Way = StagedTransfer::Way;

void Pipeline::start(const StagedTransfer& transfer) {
    std::list<Job> finished;
    {
        const std::lock_guard lock(mutex_);
        lanes_[lane_of(transfer)].waiting.push_back({transfer});
        fill(lane_of(transfer), finished);
    }
    call_back(finished);
}

void Pipeline::pull_answered(Endpoint* from, std::uint64_t piece, bool delivered) {
    {
        const std::lock_guard lock(mutex_);
        const auto found = pieces_.find(piece);
        if (found == pieces_.end() || found->second.job->way != Way::pull ||
            found->second.job->callback.endpoint != from) {
            return;
        }
    }
    end_piece(piece, delivered ? OPAL_SUCCESS : OPAL_ERR_UNREACH);
}

// The transport fails the gets and puts. Only this class knows that an answer is awaited.
void Pipeline::peer_died(PeerId peer) {
    std::vector<std::uint64_t> unanswered;
    {
        const std::lock_guard lock(mutex_);
        for (const auto& [name, piece] : pieces_) {
            if (piece.job->way == Way::pull && peer_of(piece.job->callback.endpoint).id == peer) {
                unanswered.push_back(name);
            }
        }
    }
    for (const std::uint64_t name : unanswered) {
        end_piece(name, OPAL_ERR_UNREACH);
    }
}

Pipeline::LaneName Pipeline::lane_of(const StagedTransfer& transfer) {
    return {transfer.callback.endpoint, transfer.way == Way::put};
}

void Pipeline::piece_moved(Btl* btl, Endpoint* /*endpoint*/, void* /*local*/, OpalHandle* /*local_handle*/,
                           void* pipeline, void* piece, int status) noexcept {
    Module::of(btl).guarded([&] {
        static_cast<Pipeline*>(pipeline)->end_piece(reinterpret_cast<std::uintptr_t>(piece), status);
    });
}

void Pipeline::call_back(const std::list<Job>& finished) {
    for (const Job& job : finished) {
        tell(job.callback, job.status);
    }
}

void Pipeline::end_piece(std::uint64_t name, int status) {
    std::list<Job> finished;
    {
        const std::lock_guard lock(mutex_);
        auto node = pieces_.extract(name);
        if (node.empty()) { // Another thread has seen the peer die.
            return;
        }
        Piece& piece = node.mapped();
        Job& job = *piece.job;
        if (piece.sink != nullptr) {
            inner_.btl_deregister_mem(&module_, piece.sink);
        }
        if (status != OPAL_SUCCESS) {
            job.status = status;
        } else if (job.way != Way::put && piece.block.data != nullptr) {
            gpu_copy(piece.local, piece.block.data, piece.length, MCA_ACCELERATOR_TRANSFER_HTOD);
        }
        blocks_.give_back(std::move(piece.block));

        Lane& lane = lanes_.at(lane_of(job));
        --lane.pieces;
        --job.pieces;
        if (job.pieces == 0 && job.opened == job.length) {
            finished.splice(finished.end(), lane.opened, piece.job);
        }
        fill(lane_of(job), finished);
    }
    call_back(finished);
}

void Pipeline::fill(const LaneName& name, std::list<Job>& finished) {
    Lane& lane = lanes_.at(name);
    while (!lane.waiting.empty() && lane.pieces < pieces_in_lane) {
        Job& job = lane.waiting.front();
        if (job.way == Way::pull && is_dead(job.callback.endpoint)) {
            job.status = OPAL_ERR_UNREACH;
        }
        if (job.status != OPAL_SUCCESS) {
            job.opened = job.length;
        }
        if (job.opened < job.length && !open_piece(lane)) {
            break;
        }
        if (job.opened == job.length) {
            std::list<Job>& next = job.pieces == 0 ? finished : lane.opened;
            next.splice(next.end(), lane.waiting, lane.waiting.begin());
        }
    }
    if (lane.pieces == 0) {
        lanes_.erase(name);
    }
}

// False if the lane should wait for one of its own blocks.
bool Pipeline::open_piece(Lane& lane) {
    const auto job = lane.waiting.begin();
    Piece piece{job, static_cast<std::byte*>(job->callback.local) + job->opened,
                std::min(job->length - job->opened, HostBlocks::block_size)};
    if (job->way != Way::pull || on_gpu(piece.local)) {
        piece.block = blocks_.take_pinned();
        if (piece.block.data == nullptr && lane.pieces > 0) {
            return false;
        }
        if (piece.block.data == nullptr) {
            piece.block = HostBlocks::make_unpinned(piece.length);
        }
    }
    const std::uint64_t remote = job->remote + job->opened;
    job->opened += piece.length;
    ++job->pieces;
    ++lane.pieces;
    const std::uint64_t name = ++last_piece_;
    launch(name, pieces_.emplace(name, std::move(piece)).first->second, remote);
    return true;
}

void Pipeline::launch(std::uint64_t name, Piece& piece, std::uint64_t remote) {
    Job& job = *piece.job;
    Endpoint* peer = job.callback.endpoint;
    std::byte* host = piece.block.data != nullptr ? piece.block.data : piece.local;
    if (job.way == Way::pull) {
        piece.sink =
            inner_.btl_register_mem(&module_, peer, host, piece.length, MCA_BTL_REG_FLAG_REMOTE_WRITE);
        send_pull_message(
            module_, peer,
            PullRequest{name, job.remote_handle.offer, remote, piece.length,
                        reinterpret_cast<std::uintptr_t>(host)},
            {reinterpret_cast<const std::byte*>(piece.sink), inner_.btl_registration_handle_size});
        return;
    }
    if (job.way == Way::put) {
        gpu_copy(host, piece.local, piece.length, MCA_ACCELERATOR_TRANSFER_DTOH);
    }
    const auto move = job.way == Way::put ? inner_.btl_put : inner_.btl_get;
    move(&module_, peer, host, remote, job.of_message ? module_.handles.message_buffer() : nullptr,
         reinterpret_cast<OpalHandle*>(&job.remote_handle), piece.length, 0, MCA_BTL_NO_ORDER, piece_moved,
         this, reinterpret_cast<void*>(name));
}

bool Pipeline::is_dead(Endpoint* endpoint) const {
    const auto lock = module_.lock();
    return module_.failures.is_dead(peer_of(endpoint));
}

} // namespace ibring::mca
