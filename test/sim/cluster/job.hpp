// Scripted traffic between the processes of a cluster, for directed tests and figures.
#pragma once

#include "sim/cluster/cluster.hpp"
#include "sim/cluster/pages.hpp"
#include "sim/fabric/check.hpp"

#include <list>

namespace ibring::sim {

/// An operation that keeps its status.
template <typename Base>
struct Awaited : Base {
    Awaited() {
        this->done = [](Operation& operation, Status ending) {
            static_cast<Awaited&>(operation).finish(ending);
        };
    }
    void finish(Status ending) {
        require(!outcome, "an operation ended twice");
        outcome = ending;
    }

    std::optional<Status> outcome;
};

/// A cluster whose messages are numbered, and checked as they arrive.
class Job {
public:
    explicit Job(std::size_t ranks, const ProcessSpec& spec = {}, const Model& model = {});

    Process& add(const ProcessSpec& spec);
    Process& operator[](PeerId rank) { return cluster[rank]; }

    Awaited<Message>& send(PeerId from, PeerId to, std::size_t length = 8);
    /// Sends messages until the two have a link, and with `ring`, until they go by ring.
    void warm_up(PeerId from, PeerId to, bool ring = false);
    /// Runs until every message has arrived.
    void deliver_all(Time limit = 1s);
    /// One message at a time.
    void stream(PeerId from, PeerId to, std::size_t messages, std::size_t length = 8);
    [[nodiscard]] std::size_t undelivered() const { return undelivered_; }

    /// Memory that outlives the transports.
    std::span<std::byte> buffer(std::size_t length, std::byte fill);
    /// Moves all of `local`, from the start of the handle's region.
    Awaited<Transfer>& start(PeerId from, PeerId to, Transfer::Direction direction,
                             std::span<std::byte> local, const Handle& handle);
    Awaited<Atomic>& start(PeerId from, PeerId to, AtomicOperands operands, const Handle& handle);

    template <typename Base>
    Status wait(const Awaited<Base>& operation, Time limit = 1s) {
        require(cluster.run_until([&] { return operation.outcome.has_value(); }, limit),
                "an operation is stuck");
        return *operation.outcome;
    }

private:
    struct Count {
        std::uint64_t sent = 0;
        std::uint64_t received = 0;
    };

    std::map<std::pair<PeerId, PeerId>, Count> counts_;
    std::size_t undelivered_ = 0;
    std::list<Pages> buffers_;
    std::deque<Awaited<Message>> messages_;
    std::deque<Awaited<Transfer>> transfers_;
    std::deque<Awaited<Atomic>> atomics_;

public:
    Cluster cluster; // Last, so that it ends first.
};

} // namespace ibring::sim
