#include "fabric/verbs/queues/datagram_queue.hpp"

#include "fabric/verbs/queues/receive_chains.hpp"

#include <bit>

namespace ibring::verbs {
namespace {

constexpr WorkId marker_id = ~WorkId{0};
constexpr std::uint32_t deepest_send_queue = 128;
constexpr std::uint32_t deepest_receive_queue = 4096;
static_assert(Destinations::least_capacity > deepest_send_queue);

} // namespace

DatagramTraits plan_datagrams(const Hardware& hardware, std::uint32_t size) {
    std::size_t receives = deepest_receive_queue;
    std::uint32_t max_inline = size;
    for (const LocalPort& rail : hardware.rails) {
        const std::size_t taken =
            std::min<std::size_t>(hardware.settings.receive_buffers_max, rail.completion_capacity);
        receives = std::min({receives, (rail.completion_capacity - taken) / 2,
                             std::size_t{rail.adapter.capabilities.max_queue_depth}});
        max_inline = std::min(max_inline, rail.max_inline);
    }
    // Each queue keeps one place for a marker, and must not grow past a power of two for it.
    const auto depth = static_cast<std::uint32_t>(std::max<std::size_t>(receives, 2));
    return {.size = size,
            .max_inline = max_inline,
            .send_depth = std::clamp(std::bit_floor(depth / 8), 32U, deepest_send_queue) - 1,
            .receive_depth = depth - 1};
}

DatagramQueue::DatagramQueue(const LocalPort& port, Rail rail, const Address& own,
                             const DatagramTraits& traits, std::size_t address_handles)
    : port_(port), rail_(rail), queue_key_(own.queue_key), destinations_(port, own, address_handles) {
    ibv_qp_init_attr shape{.send_cq = port.completions.get(),
                           .recv_cq = port.completions.get(),
                           .cap = {traits.send_depth + 1, traits.receive_depth + 1, 1, 1, traits.max_inline}};
    queue_ = port.create_ud_queue_pair(shape);
    max_inline_ = shape.cap.max_inline_data;
    port.start_ud(queue_.queue_pair.get(), queue_key_);
}

[[gnu::flatten]] bool DatagramQueue::send(PeerId peer, Bytes address, Route route, Buffer buffer, Work work) {
    if (state_ != State::running) [[unlikely]] {
        return false;
    }
    const Destination* to = destinations_.find(peer, address, route, buffer.length);
    return to != nullptr && post_send(*to, buffer, work) == 0;
}

int DatagramQueue::post_send(const Destination& to, Buffer buffer, Work work) {
    ibv_sge piece{reinterpret_cast<std::uintptr_t>(buffer.data), buffer.length, 0};
    ibv_send_wr request{.wr_id = work.id,
                        .sg_list = &piece,
                        .num_sge = buffer.length != 0 ? 1 : 0,
                        .opcode = IBV_WR_SEND,
                        .send_flags = work.signalled ? unsigned{IBV_SEND_SIGNALED} : 0};
    if (buffer.length > max_inline_) {
        piece.lkey = buffer.registration->local_keys[rail_];
    } else if (buffer.length != 0) {
        request.send_flags |= IBV_SEND_INLINE;
    }
    request.wr.ud = {to.handle.get(), to.queue_pair, to.queue_key};
    ibv_send_wr* refused = nullptr;
    return ibv_post_send(queue_.queue_pair.get(), &request, &refused);
}

void DatagramQueue::post_receives(std::span<const Receive> receives) {
    if (state_ != State::running) [[unlikely]] {
        held_.insert(held_.end(), receives.begin(), receives.end());
        return;
    }
    const int error = post_chains(rail_, receives, [&](ibv_recv_wr* chain, ibv_recv_wr** refused) {
        return ibv_post_recv(queue_.queue_pair.get(), chain, refused);
    });
    if (error != 0) [[unlikely]] {
        state_ = State::dead; // Only a failed device refuses a receive for which there is room.
    }
}

bool DatagramQueue::note_failure(WorkId id) {
    if (state_ == State::running) {
        drain();
    }
    if (id != marker_id) {
        return true;
    }
    --markers_;
    if (markers_ == 0 && state_ == State::draining) {
        restart();
    }
    return false;
}

void DatagramQueue::drain() {
    ibv_qp* const queue_pair = queue_.queue_pair.get();
    bool posted = set_state(queue_pair, IBV_QPS_ERR);
    ibv_recv_wr marker{.wr_id = marker_id};
    ibv_recv_wr* refused = nullptr;
    posted = posted && ibv_post_recv(queue_pair, &marker, &refused) == 0;
    markers_ = 1;
    if (const Destination* anywhere = destinations_.any()) { // Without one, nothing was ever sent.
        posted = posted && post_send(*anywhere, {}, {marker_id, true}) == 0;
        ++markers_;
    }
    // Soft-RoCE flushes receives only when it is told the state.
    state_ = posted && set_state(queue_pair, IBV_QPS_ERR) ? State::draining : State::dead;
}

void DatagramQueue::restart() {
    try {
        set_state(queue_.queue_pair.get(), IBV_QPS_RESET);
        port_.start_ud(queue_.queue_pair.get(), queue_key_);
    } catch (const Error&) {
        state_ = State::dead; // irdma has no way back from an error. Links still work.
        return;
    }
    state_ = State::running;
    post_receives(held_);
    held_.clear();
}

} // namespace ibring::verbs
