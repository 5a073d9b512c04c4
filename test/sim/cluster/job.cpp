#include "sim/cluster/job.hpp"

namespace ibring::sim {

Job::Job(std::size_t ranks, const ProcessSpec& spec, const Model& model) : cluster(model) {
    for (std::size_t rank = 0; rank < ranks; ++rank) {
        add(spec);
    }
}

Process& Job::add(const ProcessSpec& spec) {
    Process& process = cluster.add(spec);
    process.on_message = [this, self = process.id()](Peer& from, std::uint8_t tag, Bytes payload) {
        Count& count = counts_[{from.id, self}];
        const std::uint64_t number = count.received++;
        require(number < count.sent && tag == static_cast<std::uint8_t>(number) &&
                    same_bytes(payload, noise(payload.size(), number)),
                "rank {}'s message {} to rank {} is wrong", from.id, number, self);
        --undelivered_;
    };
    return process;
}

Awaited<Message>& Job::send(PeerId from, PeerId to, std::size_t length) {
    const std::uint64_t number = counts_[{from, to}].sent++;
    ++undelivered_;
    Awaited<Message>& message = messages_.emplace_back();
    message.tag = static_cast<std::uint8_t>(number);
    message.parts[1] = noise(length, number);
    if (cluster[from].engine().send(cluster[from].peer(to), message)) {
        message.finish(Status::ok);
    }
    return message;
}

void Job::warm_up(PeerId from, PeerId to, bool ring) {
    const auto is_warm = [&] {
        const Session* session = cluster[from].session(to);
        return session != nullptr && session->carrier() != nullptr && session->carrier()->peer_hello() &&
               (!ring || session->carrier()->out_ring() != nullptr);
    };
    for (int sent = 0; !is_warm(); ++sent) {
        require(sent < 1000, "rank {} never warms to rank {}", from, to);
        stream(from, to, 1);
        cluster.run_for(20us);
    }
}

void Job::deliver_all(Time limit) {
    require(cluster.run_until([this] { return undelivered_ == 0; }, limit), "{} messages are stuck",
            undelivered_);
}

void Job::stream(PeerId from, PeerId to, std::size_t messages, std::size_t length) {
    for (; messages > 0; --messages) {
        send(from, to, length);
        deliver_all();
    }
}

std::span<std::byte> Job::buffer(std::size_t length, std::byte fill) {
    return buffers_.emplace_back(length, fill).bytes();
}

Awaited<Transfer>& Job::start(PeerId from, PeerId to, Transfer::Direction direction,
                              std::span<std::byte> local, const Handle& handle) {
    Awaited<Transfer>& transfer = transfers_.emplace_back();
    transfer.direction = direction;
    transfer.local = local.data();
    transfer.remote = handle.base;
    transfer.length = local.size();
    transfer.handle = &handle;
    cluster[from].engine().start(cluster[from].peer(to), transfer);
    return transfer;
}

Awaited<Atomic>& Job::start(PeerId from, PeerId to, AtomicOperands operands, const Handle& handle) {
    Awaited<Atomic>& atomic = atomics_.emplace_back();
    atomic.operands = operands;
    atomic.remote = handle.base;
    atomic.handle = &handle;
    cluster[from].engine().start(cluster[from].peer(to), atomic);
    return atomic;
}

} // namespace ibring::sim
