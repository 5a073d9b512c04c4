// Moves transfers in pieces, so that one piece is on the wire while the next is copied to or from the GPU.
#pragma once

#include "mca/gpu/host_blocks.hpp"
#include "mca/requests.hpp"

#include <list>
#include <map>
#include <mutex>

namespace ibring::mca {

struct StagedTransfer {
    enum class Way {
        put,  ///< From this rank's GPU.
        get,  ///< From the peer's host memory into this rank's GPU.
        pull, ///< From the peer's GPU, into either kind of memory.
    };
    Way way = Way::put;
    std::uint64_t remote = 0;
    std::size_t length = 0;
    Handle remote_handle{};
    bool of_message = false; ///< So the job can survive the peer's death.
    RdmaCallback callback;   ///< Has the peer and the local address too.
};

/// Thread-safe. The caller does not hold the module's lock, and callbacks are made with no lock held.
class Pipeline {
public:
    /// `inner` is the module's table without staging.
    Pipeline(Module& module, const Btl& inner) : module_(module), inner_(inner), blocks_(module) {}

    void start(const StagedTransfer& transfer);
    /// Does nothing unless that piece was pulled from that peer, and is still awaited.
    void pull_answered(Endpoint* from, std::uint64_t piece, bool delivered);
    void peer_died(PeerId peer);

private:
    static constexpr std::size_t pieces_in_lane = 4;

    struct Job : StagedTransfer {
        std::size_t opened = 0; ///< Bytes that have been given to pieces.
        std::size_t pieces = 0; ///< In flight.
        int status = OPAL_SUCCESS;
    };

    /// The transfers to one peer, or from it, in their order. No lane waits for another, so a peer that is
    /// away holds up nobody else, and two ranks can pull from each other.
    struct Lane {
        std::list<Job> waiting; ///< With bytes still to be opened.
        std::list<Job> opened;
        std::size_t pieces = 0;
    };
    using LaneName = std::pair<Endpoint*, bool>; ///< True for the lane of puts.

    struct Piece {
        std::list<Job>::iterator job;
        std::byte* local = nullptr;
        std::size_t length = 0;
        HostBlock block;            ///< None if `local` is host memory.
        OpalHandle* sink = nullptr; ///< Of a pull.
    };

    static LaneName lane_of(const StagedTransfer& transfer);
    static void piece_moved(Btl* btl, Endpoint* endpoint, void* local, OpalHandle* local_handle,
                            void* pipeline, void* piece, int status) noexcept;
    static void call_back(const std::list<Job>& finished);

    void end_piece(std::uint64_t name, int status);

    // These need `mutex_`. Jobs that end are moved to `finished`.
    void fill(const LaneName& name, std::list<Job>& finished);
    bool open_piece(Lane& lane);
    void launch(std::uint64_t name, Piece& piece, std::uint64_t remote);
    [[nodiscard]] bool is_dead(Endpoint* endpoint) const;

    Module& module_;
    const Btl& inner_;
    std::mutex mutex_; ///< Taken before the module's lock.
    HostBlocks blocks_;
    std::map<LaneName, Lane> lanes_; ///< Only those with work.
    std::map<std::uint64_t, Piece> pieces_;
    std::uint64_t last_piece_ = 0;
};

} // namespace ibring::mca
