// A small UD queue pair on one port, which sends and receives handshake datagrams.
#pragma once

#include "fabric/verbs/queues/hardware.hpp"

namespace ibring::verbs {

class UdSocket {
public:
    struct Arrival {
        Message message;
        Path way_back;
    };

    /// Throws Error.
    UdSocket(const LocalPort& port, std::uint32_t queue_key);

    [[nodiscard]] std::uint32_t number() const { return queue_.queue_pair->qp_num; }
    /// Readable when `receive` has work.
    [[nodiscard]] int descriptor() const { return channel_->fd; }

    /// Pads a request or an accept to the MTU in its terms.
    /// Throws Error if the path does not lead anywhere. On RoCE, finding that out can take a second.
    void send(const Path& path, const Message& message);
    std::vector<Arrival> receive();

private:
    static constexpr std::size_t receive_slots = 48;
    static constexpr std::size_t send_slots = 16;

    struct Slots {
        std::array<std::array<std::byte, datagram_prefix + datagram_size>, receive_slots> incoming;
        std::array<std::array<std::byte, datagram_size>, send_slots> outgoing;
        /// Nobody reads padding, so every datagram has its own sent from here and received here.
        std::array<std::byte, largest_mtu> padding;
    };
    static_assert(sizeof(Slots) <= 12 * kib);

    [[nodiscard]] Slots& slots() const { return *reinterpret_cast<Slots*>(pages_.data()); }
    void start();
    void restart();
    void post_receive(std::size_t slot);
    void reap_sends();

    const LocalPort& port_;
    std::uint32_t queue_key_;
    bool broken_ = false;
    Lookups lookups_;
    OwnPages pages_;
    /// A slot is busy while it has one.
    std::array<AddressHandle, send_slots> destinations_;
    CompletionChannel channel_;
    CompletionQueue sent_;
    CompletionQueue received_;
    OwnMemory::Charge completions_charge_;
    ChargedQueuePair queue_;
};

} // namespace ibring::verbs
