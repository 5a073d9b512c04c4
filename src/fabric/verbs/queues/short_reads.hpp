// Works round the quirk short_reads_fault, for one link.
//
// siw answers a read of 1 to 32 bytes with copy_from_user if it believes that it is inside a system call. Its
// kernel thread can believe so while the owner of the memory is posting; the copy fails, and the connection
// ends. So such a read fetches 64 bytes into a buffer of ours instead, and its part is copied out on
// completion.
#pragma once

#include "fabric/verbs/queues/hardware.hpp"

#include <algorithm>

namespace ibring::verbs {

class ShortReads {
public:
    /// Regions on iWARP start and end at multiples of this, so a wider read stays inside.
    static constexpr std::uint32_t block_size = 64;

    struct Wide {
        ibv_sge sink;
        std::uint64_t address;
    };

    /// Throws Shortage.
    ShortReads(const LocalPort& port, std::uint32_t send_depth)
        : blocks_(port.make_pages(send_depth * block_size, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)),
          depth_(send_depth) {}

    static bool is_short(std::uint32_t length) { return length <= block_size / 2; }

    /// The read to post instead, with the same id, and signalled.
    Wide widen(Buffer buffer, std::uint64_t address, Work work) {
        std::uint64_t start = address / block_size * block_size;
        if (address + buffer.length > start + block_size) {
            start += block_size / 2;
        }
        const std::byte* block = blocks_.data() + posted_++ % depth_ * block_size;
        pending_.push_back({work, {block + (address - start), buffer.length}, buffer.data});
        return {blocks_.piece(block, block_size), start};
    }

    /// Takes every completion of the link. False if it is one that the protocol did not ask for.
    bool finish(const ibv_wc& entry) {
        if (entry.status != IBV_WC_SUCCESS || entry.opcode != IBV_WC_RDMA_READ || pending_.empty() ||
            pending_.front().work.id != entry.wr_id) {
            return true;
        }
        const Pending read = pending_.front();
        pending_.pop_front();
        std::ranges::copy(read.fetched, read.sink);
        return read.work.signalled;
    }

private:
    struct Pending {
        Work work;
        Bytes fetched;
        std::byte* sink;
    };

    OwnPages blocks_;
    std::size_t depth_;
    std::size_t posted_ = 0;
    std::deque<Pending> pending_;
};

} // namespace ibring::verbs
