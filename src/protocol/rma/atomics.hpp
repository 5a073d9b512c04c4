// Fetch-and-add and compare-and-swap, with one peer.
//
// A device's atomics are not atomic against a CPU's or another device's, so every update of a word goes
// through one agent: the owner's device if it has just one rail that does atomics, and otherwise its CPU.
//
// An atomic that is given to a device cannot be repeated when its link fails. One that is sent as a record
// can move to another rail, and is executed exactly once. So the device is used directly only where there is
// no other route. From any other origin, the owner passes the operation to its device over a link to itself.
#pragma once

#include "protocol/rma/transfers.hpp"

namespace ibring {

class Atomics {
public:
    Atomics(RmaServices& services, Session& session)
        : services_(services), context_(services.context), session_(session) {}

    [[nodiscard]] std::size_t size() const { return jobs_.size(); }

    void start(Atomic& atomic);
    void serve();

    /// `loopback` gives this rank's atomics with itself. False if the record is malformed.
    bool on_request(Bytes payload, const std::function<Atomics&()>& loopback);
    /// False if no atomic awaits this reply.
    bool on_reply(const wire::Reply& reply);
    /// The peer is gone, and its links are closed.
    void fail_all();
    /// For the very end: drops every job, and tells nobody.
    void clear() { jobs_.clear(); }

private:
    /// Its own hook has it in `to_launch_` or `awaiting_reply_`, unless it is on the wire.
    struct Job final : RdmaRequest, ListHook<Job> {
        explicit Job(Atomics& its_owner) : owner(its_owner) {} // Leaves the large handle uninitialised.
        void on_end(bool landed) override;

        Atomics& owner;
        std::list<Job>::iterator place;
        Atomic* atomic = nullptr; ///< Null when this rank does it for `client`.
        Session* client = nullptr;
        Session::Claim client_claim;
        std::uint64_t request = 0;
        AtomicOperands operands;
        std::uint64_t address = 0;
        Handle handle;
        Lease result;
        Pin window; ///< Keeps a client's target registered.
        Session::Claim claim;
    };

    Job& add_job(const AtomicOperands& operands, std::uint64_t address);
    [[nodiscard]] bool reaches_device();
    void give_to_device(Job& job);
    void send_as_record(Job& job);
    void conclude(Job& job, Status status, std::uint64_t old_value);

    RmaServices& services_;
    Context& context_;
    Session& session_;
    IntrusiveList<Job> to_launch_;
    IntrusiveList<Job> awaiting_reply_;
    std::list<Job> jobs_;
};

} // namespace ibring
