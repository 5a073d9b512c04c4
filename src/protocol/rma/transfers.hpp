// The initiator's side of the gets and puts with one peer: the register, read and deregister pipeline.
//
// A transfer moves as a window of chunks. The local side of each is registered already, or pinned for it, or
// copied through a staging buffer. The owner pins its side on request, unless the handle's key reaches it, or
// copies it through records. A short transfer between two registered buffers needs none of that, and goes
// straight to the device.
//
// transfers.cpp has the jobs, transfer_chunks.cpp their chunks, and transfer_direct.cpp the short way.
#pragma once

#include "protocol/rma/offers.hpp"
#include "protocol/rma/push_inbox.hpp"
#include "protocol/rma/striping.hpp"

namespace ibring {

class Transfers;

/// A transfer that is one request. It is recycled, since two allocations would be a tenth of its time.
struct DirectTransfer final : RdmaRequest {
    void on_end(bool landed) override;

    Transfers* owner = nullptr;
    Transfer* transfer = nullptr;
    std::list<DirectTransfer>::iterator place;
    Rail rail = 0;
    Pin local;
    Session::Claim claim;
    Handle handle{};
};

/// What the transfers and atomics of all peers work with.
struct RmaServices {
    Context& context;
    Directory& directory;
    Pinning& pinning;
    Offers& offers;
    OperationQueue& finished;
    std::uint64_t last_request = 0;
    std::list<DirectTransfer> spare_transfers;
};

class Transfers {
public:
    Transfers(RmaServices& services, Session& session, std::uint64_t latest_push)
        : services_(services), context_(services.context), session_(session), pushes_(latest_push) {}
    Transfers(const Transfers&) = delete;
    Transfers& operator=(const Transfers&) = delete;

    [[nodiscard]] std::size_t size() const { return jobs_.size() + direct_.size(); }

    [[nodiscard]] std::uint64_t latest_push() const { return pushes_.latest(); }

    void start(Transfer& transfer);
    /// Does all that can be done now.
    void serve();

    /// The owner answers a chunk's request. False if the record is malformed.
    bool on_answer(wire::Kind kind, Bytes payload);
    /// False if no chunk awaits this reply.
    bool on_reply(const wire::Reply& reply);
    /// The peer is gone, and its links are closed.
    void fail_all();

private:
    friend DirectTransfer;
    struct Job;

    /// Its own list hook has it in `to_launch_`, `to_copy_` or `awaiting_owner_`, unless it is on the wire.
    struct Chunk final : RdmaRequest, ListHook<Chunk> {
        Chunk(Transfers& its_owner, Job& its_job) : owner(its_owner), job(its_job) {}
        void on_end(bool landed) override { owner.on_end(*this, landed); }

        Transfers& owner;
        Job& job;
        std::uint64_t request = 0;
        std::uint64_t offset = 0;
        std::uint32_t length = 0;
        std::uint32_t copied = 0;
        bool awaits_grant = false;
        bool is_staged = false;
        Rail rail = 0;
        Pinning::Chunk pin;
        Lease staging;
        std::unique_ptr<RemoteKey> grant;
        Session::Claim repeated;
    };

    /// Its hook has it in a queue's `waiting` or `opening` list, until all its chunks are open.
    struct Job : ListHook<Job> {
        explicit Job(Transfer& its_transfer)
            : transfer(its_transfer) {} // Leaves the large handle uninitialised.

        [[nodiscard]] bool is_get() const { return transfer.direction == Transfer::Direction::get; }
        /// How many bytes from `offset` on the handle's key reaches.
        [[nodiscard]] std::uint64_t keyed_from(std::uint64_t offset) const;

        Transfer& transfer;
        std::list<Job>::iterator place;
        Handle handle;
        bool needs_owner = false;
        std::optional<Pinning::Choice> local;
        std::uint64_t opened = 0; ///< Bytes given to chunks.
        std::uint64_t first_chunk_read = 0;
        RailShares launched{};
        Status status = Status::ok;
        Session::Claim claim;
        Session::Claim link_claim;
        Session::Claim repeated; ///< It was a direct transfer, whose link was lost.
        std::list<Chunk> chunks;
    };

    /// Only so many jobs are active at once, which bounds the memory that one peer's transfers pin.
    struct Queue {
        IntrusiveList<Job> waiting;
        IntrusiveList<Job> opening;
        std::size_t active = 0;
    };

    bool try_direct(Transfer& transfer, std::optional<Pinning::Choice>& local);
    void on_end(DirectTransfer& direct, bool landed);

    void start_job(Transfer& transfer, const void* handle, std::optional<Pinning::Choice> local,
                   Session::Claim repeated = {});
    void take_push(Job& job);
    void admit(Queue& queue, std::size_t most);
    [[nodiscard]] bool goes_by_datagram(const Job& job) const;
    void open_chunks(Job& job);
    Chunk& add_chunk(Job& job, std::uint32_t length);
    bool open_chunk(Job& job, const Link& link);
    Pinning::Choice choose_local(const Transfer& transfer, const Link& link);
    [[nodiscard]] std::uint32_t chunk_length(const Job& job, bool is_staged) const;
    [[nodiscard]] Access local_access(const Transfer& transfer) const;
    static wire::Range range_of(const Chunk& chunk);

    void launch(Chunk& chunk);
    void post(Link& link, const Transfer& transfer, Buffer local, RemoteTarget target, std::uint64_t offset,
              RdmaRequest& request);
    void count_bytes(Rail rail, std::uint64_t bytes);
    bool stage(Chunk& chunk, Link& link);
    void on_end(Chunk& chunk, bool landed);
    void start_copy(Chunk& chunk);
    void copy_out();
    Chunk* find_awaiting(std::uint64_t request);

    void refuse(Job& job);
    void release_grant(Chunk& chunk);
    void finish_chunk(Chunk& chunk);
    void finish_if_done(Job& job);

    RmaServices& services_;
    Context& context_;
    Session& session_;
    /// Jobs that need the owner's CPU have a queue of their own, so that no other waits behind them.
    std::array<Queue, 2> queues_;
    IntrusiveList<Chunk> to_launch_;
    IntrusiveList<Chunk> to_copy_;
    IntrusiveList<Chunk> awaiting_owner_;
    PushInbox pushes_;
    std::size_t pinned_chunks_ = 0;
    std::list<Job> jobs_;
    std::list<DirectTransfer> direct_;
};

} // namespace ibring
