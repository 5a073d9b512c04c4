// The receiving half of a queue pair.
#pragma once

#include "adapter/receive_queue.hpp"

#include <list>

namespace model {

class Responder {
public:
    explicit Responder(QueuePair& owner);

    /// Returns 0 or an errno value.
    int post(const ibv_recv_wr& request);

    enum class Start { nothing, forwards, backwards };
    /// Places all but a few bytes of a write that is still on its way: the last few, or the first.
    Start begin(const Packet& packet);
    /// Takes a packet that is due.
    void arrive(const Packet& packet, bool partly_placed);

    /// Whether a send has found no receive. It waits, unacknowledged, with all that follow it.
    [[nodiscard]] bool is_waiting() const { return !waiting_.empty(); }
    /// True if a waiting packet was accepted.
    bool retry();

    void flush();
    void reset();

private:
    [[nodiscard]] bool expects(const Packet& packet) const;
    [[nodiscard]] const Region* target_of(const Packet& write) const;
    [[nodiscard]] bool lands_backwards(const Region& region) const;
    ReceiveQueue& receives();

    bool accept(const Packet& packet, bool partly_placed);
    bool place(const Packet& write, bool partly_placed);
    bool receive(const Packet& packet);
    ibv_wc_status scatter(const Pieces& pieces, std::uint32_t offset, std::span<const std::byte> bytes);
    void refuse(const Packet& packet, ibv_wc_status status);

    QueuePair& owner_;
    ReceiveQueue own_;
    /// Each is a packet and its payload.
    std::list<std::vector<std::byte>> waiting_;
};

} // namespace model
