// A posted request, as the send queue keeps it.
#pragma once

#include "adapter/receive_queue.hpp"

namespace model {

inline constexpr std::uint32_t max_queue_depth = 32768;
/// A failed completion's opcode means nothing, so the model gives one that no program expects.
inline constexpr auto no_opcode = static_cast<ibv_wc_opcode>(127);

struct Request {
    /// Sends and short writes cross by the target's inbox. For the rest, the requester itself reaches into
    /// the target's memory, once the packets before them have been accepted.
    enum class Way : std::uint8_t { packet, long_write, read, atomic };

    std::uint64_t id;
    ibv_wr_opcode opcode;
    unsigned flags;
    Way way;
    bool global;
    std::optional<PortId> to_port;
    ibv_wc_status status;
    std::uint32_t to;
    std::uint32_t length;
    std::uint32_t moved;
    std::uint32_t key;
    std::uint32_t immediate_data;
    /// The last packet that must be acknowledged before this request can finish: its own, if it has one.
    std::uint32_t sequence;
    /// The remote address. A datagram's queue key.
    std::uint64_t address;
    std::uint64_t compare_add;
    std::uint64_t swap;
    /// When the wire would have it finished. Zero until it has started.
    Time due;
    Pieces pieces;
    /// Inline data that could not leave at once.
    std::vector<std::byte> held;
};

} // namespace model
