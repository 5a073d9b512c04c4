// A small UD queue pair on one port, which sends and receives handshake datagrams.
#pragma once

#include "fabric/verbs/queues/hardware.hpp"
#include "memory/pool/anonymous_pages.hpp"

namespace ibring::verbs {

class UdSocket {
public:
    struct Arrival {
        Message message;
        Path way_back;
    };

    /// Throws Error.
    UdSocket(const LocalPort& port, std::uint32_t queue_key);

    [[nodiscard]] std::uint32_t number() const { return queue_pair_->qp_num; }
    /// Readable when `receive` has work.
    [[nodiscard]] int descriptor() const { return channel_->fd; }
    [[nodiscard]] std::size_t pinned_bytes() const { return region_->length; }

    /// Throws Error if the path does not lead anywhere. On RoCE, finding that out can take a second.
    void send(const Path& path, const Message& message);
    std::vector<Arrival> receive();

private:
    static constexpr std::size_t route_header_size = 40;
    static constexpr std::size_t receive_slots = 48;
    static constexpr std::size_t send_slots = 16;

    struct Slots {
        std::array<std::array<std::byte, 136>, receive_slots> incoming;
        std::array<std::array<std::byte, 96>, send_slots> outgoing;
    };
    static_assert(sizeof(Slots) <= 8 * kib && datagram_size <= 96);

    [[nodiscard]] Slots& slots() const { return *reinterpret_cast<Slots*>(pages_.get()); }
    void start();
    void post_receive(std::size_t slot);
    void reap_sends();

    const LocalPort& port_;
    std::uint32_t queue_key_;
    bool broken_ = false;
    AnonymousPages pages_;
    Region region_;
    /// A slot is busy while it has one.
    std::array<AddressHandle, send_slots> destinations_;
    CompletionChannel channel_;
    CompletionQueue sent_;
    CompletionQueue received_;
    QueuePair queue_pair_;
};

} // namespace ibring::verbs
