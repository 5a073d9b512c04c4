// One end of a link, and the posting of requests to it.
#pragma once

#include "fabric/verbs/queues/short_reads.hpp"
#include "ibring/fabric.hpp"

namespace ibring::verbs {

struct Link {
    enum class State : std::uint8_t {
        proving,   ///< It is carrying a full-size packet there and back, and the handshake waits for that.
        opening,   ///< Nothing shows yet that the peer has opened its end.
        heard,     ///< Something does, and the `connected` event is on its way.
        announced, ///< The protocol has, or is about to get, its `connected` event.
        failed,    ///< Likewise for `link_failed`.
    };

    /// Where the peer lets a path be proved. Only the initiator knows it.
    struct ProofTarget {
        std::uint64_t address = 0;
        std::uint32_t key = 0;
        std::uint32_t length = 0;
    };

    /// ibv_qp_to_qp_ex reads past the queue pairs of some providers, so it is told and not asked.
    Link(LinkId link, ChargedQueuePair made, bool is_extended)
        : queue_pair(std::move(made.queue_pair)),
          extended(is_extended ? ibv_qp_to_qp_ex(queue_pair.get()) : nullptr), id(link),
          traits{.send_depth = made.send_depth}, charge(std::move(made.charge)) {
        request.sg_list = &piece;
        line_request.sg_list = &line_piece;
    }
    Link(const Link&) = delete;
    Link& operator=(const Link&) = delete;

    /// Returns 0 or an errno value. The extended interface builds an inline write in the queue itself.
    [[gnu::always_inline]] int write(Buffer buffer, std::uint64_t address, std::uint32_t key, Work work) {
        if (extended != nullptr && buffer.length - 1 < max_inline) {
            return write_extended(buffer, address, key, work);
        }
        request.wr.rdma = {address, key};
        return post(IBV_WR_RDMA_WRITE, buffer, work, true);
    }

    [[gnu::always_inline]] int write_extended(Buffer buffer, std::uint64_t address, std::uint32_t key,
                                              Work work) {
        ibv_qp_ex* const queue = extended;
        queue->wr_id = work.id;
        queue->wr_flags = IBV_SEND_INLINE | (work.signalled ? IBV_SEND_SIGNALED : 0);
        ibv_wr_start(queue);
        ibv_wr_rdma_write(queue, key, address);
        ibv_wr_set_inline_data(queue, buffer.data, buffer.length);
        return ibv_wr_complete(queue);
    }

    /// An unsignalled, inline write of one cache line, for which most of the request is ready.
    [[gnu::always_inline]] int write_line(std::byte* line, std::uint64_t address, std::uint32_t key,
                                          WorkId work) {
        line_piece.addr = reinterpret_cast<std::uintptr_t>(line);
        line_request.wr_id = work;
        line_request.wr.rdma = {address, key};
        return ibv_post_send(queue_pair.get(), &line_request, &refused);
    }

    /// Posts `request`, whose remote fields the caller has set. Returns 0 or an errno value.
    [[gnu::always_inline]] int post(ibv_wr_opcode opcode, Buffer buffer, Work work, bool may_inline) {
        unsigned flags = work.signalled ? unsigned{IBV_SEND_SIGNALED} : 0;
        int pieces = 1;
        if (may_inline && buffer.length - 1 < max_inline) { // A length of 0 wraps, and is not inline.
            flags |= IBV_SEND_INLINE;
        } else if (buffer.length != 0) {
            piece.lkey = buffer.registration->local_keys[route.local];
        } else {
            pieces = 0; // To some devices a piece of length 0 means 2 GiB.
        }
        piece.addr = reinterpret_cast<std::uintptr_t>(buffer.data);
        piece.length = buffer.length;
        request.num_sge = pieces;
        request.wr_id = work.id;
        request.opcode = opcode;
        request.send_flags = flags;
        return ibv_post_send(queue_pair.get(), &request, &refused);
    }

    /// A read or a write between the peer's memory and the fabric's own. Returns 0 or an errno value.
    int post_own(ibv_wr_opcode opcode, ibv_sge local, std::uint64_t address, std::uint32_t key, Work work) {
        piece = local;
        request.num_sge = 1;
        request.wr.rdma = {address, key};
        request.wr_id = work.id;
        request.opcode = opcode;
        request.send_flags = work.signalled ? unsigned{IBV_SEND_SIGNALED} : 0;
        return ibv_post_send(queue_pair.get(), &request, &refused);
    }

    [[nodiscard]] ibv_qp* receiver() const {
        return twin.queue_pair ? twin.queue_pair.get() : queue_pair.get();
    }

    std::unique_ptr<ShortReads> short_reads; ///< Null unless the device has that quirk.
    QueuePair queue_pair;
    ibv_qp_ex* extended; ///< Null where the provider has no such interface.
    std::uint32_t max_inline = 0;
    Route route;
    ibv_sge line_piece{.length = 64};
    ibv_send_wr line_request{.num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_INLINE};
    ibv_sge piece{};
    ibv_send_wr request{};
    ibv_send_wr* refused = nullptr;

    /// The far end of a link to this process itself, when rdma_cm made it.
    ChargedQueuePair twin;
    LinkId id;
    PeerId peer = 0;
    LinkTraits traits;
    State state = State::opening;
    bool stopped = false; ///< The queue pair has been put in the error state.
    ProofTarget proof;
    OwnMemory::Charge charge;
};

} // namespace ibring::verbs
