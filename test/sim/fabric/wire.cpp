// How a request crosses the network: late, in pieces, and perhaps after its sender has given up on it.
#include "sim/fabric/check.hpp"
#include "sim/fabric/queue_pair.hpp"

#include <algorithm>
#include <cstring>

namespace ibring::sim {
namespace {

void cut_into_pieces(Request& request, Network& network) {
    const std::uint32_t length = request.local.length;
    const bool whole = !network.model.mischief.fragments || request.kind == Request::Kind::atomic;
    const std::size_t count = whole ? 1 : network.random.between(1, request.pieces.size());
    std::uint32_t end = length;
    for (std::size_t index = 0; index < count; ++index) {
        // Cuts favour the two ends, where a record's header and its marker are.
        const auto cut = static_cast<std::uint32_t>(network.random.skewed(end));
        const std::uint32_t begin = index + 1 == count ? 0 : network.random.one_in(2) ? cut : end - cut;
        request.pieces[index] = {begin, end};
        end = begin;
    }
    request.pieces_left = count;
    if (!network.model.device.places_in_order) {
        network.random.shuffle(std::span(request.pieces).first(count));
    }
}

void take_copy(Request& request) {
    if (!request.copy) {
        request.copy.emplace(request.local.data, request.local.data + request.local.length);
    }
}

/// A record passes its check as soon as the bytes still to land equal those already there. Storing them
/// again changes nothing, but ThreadSanitizer would see it race with the record's reader.
void store_changes(Bytes piece, std::byte* to) {
    for (; !piece.empty() && piece.front() == *to; ++to) {
        piece = piece.subspan(1);
    }
    while (!piece.empty() && piece.back() == to[piece.size() - 1]) {
        piece = piece.first(piece.size() - 1);
    }
    std::ranges::copy(piece, to);
}

Access remote_access(Request::Kind kind) {
    return kind == Request::Kind::write  ? Access::remote_write
           : kind == Request::Kind::read ? Access::remote_read
                                         : Access::remote_atomic;
}

/// When the last of `length` bytes has left a port that is given them at `start`.
Time occupy(RailState& rail, Time start, std::uint32_t length, std::uint32_t megabits) {
    return rail.wire_free = std::max(rail.wire_free, start) + time_for(length, megabits);
}

} // namespace

bool QueuePair::path_works() const {
    return node.rails[route.local].outages == 0 && far_node.rails[route.remote].outages == 0;
}

void QueuePair::transmit(const std::shared_ptr<Request>& request) {
    Network& network = node.network;
    cut_into_pieces(*request, network);
    Time sent = node.now();
    if (request->carries_bytes()) {
        sent = occupy(node.rails[route.local], sent, request->local.length, route.megabits);
    }
    request->arrival = sent + network.model.timing.latency + network.delay();
    if (request->carries_bytes() && !traits.completes_remotely) {
        network.clock.at(sent + network.delay(), [this, request] {
            if (state == State::open && !request->finished) {
                take_copy(*request);
                finish(*request);
            }
        });
    }
    if (traits.initiator && network.clock.now() < opened_ + network.model.mischief.deaf_after_accept) {
        outbound_.queue.push_back(request);
        unnoticed_ = true;
        return;
    }
    enqueue(outbound_, request, request->arrival);
    if (std::exchange(unnoticed_, false)) {
        resume();
    }
}

// Some of what was posted is already on the wire. It lands if the far end is still open by then.
void QueuePair::leave_in_flight() {
    Network& network = node.network;
    auto& queue = outbound_.queue;
    queue.resize(network.random.below(queue.size() + 1));
    for (const auto& request : queue) {
        if (request->carries_bytes()) {
            take_copy(*request);
        }
    }
    if (!queue.empty()) {
        const Time longest = network.model.mischief.hiccup * network.random.pick<int>({1, 16, 4096});
        queue.front()->arrival = network.clock.now() + network.random.up_to(longest);
        arm(outbound_, queue.front()->arrival);
    }
    acknowledgements_.queue.clear();
}

void QueuePair::enqueue(Lane& lane, std::shared_ptr<Request> request, Time due) {
    lane.queue.push_back(std::move(request));
    if (lane.queue.size() == 1) {
        arm(lane, due);
    }
}

void QueuePair::arm(Lane& lane, Time due) {
    if (!std::exchange(lane.armed, true)) {
        node.network.clock.at(due, [this, &lane] { advance(lane); });
    }
}

void QueuePair::resume() {
    arm(outbound_, node.network.clock.now() + node.network.model.timing.latency);
}

bool QueuePair::reaches_far_end(const Lane& lane) {
    if (!path_works()) {
        return false;
    }
    if (far->state == State::connecting && far->far == this && far_node.alive) {
        far_node.connector->heard(*far);
    }
    // An acknowledgement was sent before the far end stopped; only its repetition is impossible.
    return far->state == State::open ||
           (&lane == &acknowledgements_ && !lane.stalled_since && !node.network.random.one_in(4));
}

void QueuePair::stall(Lane& lane) {
    const Time now = node.network.clock.now();
    lane.stalled_since = lane.stalled_since.value_or(now);
    const Time waited = now - *lane.stalled_since;
    const Time timeout = node.network.model.timing.retry_timeout;
    if (state != State::open) {
        lane.queue.clear();
    } else if (waited >= timeout) {
        fail(WorkStatus::unreachable, "retries were exhausted");
    } else {
        arm(lane, now + std::min(std::max<Time>(waited * 3, 10us), timeout - waited));
    }
}

void QueuePair::advance(Lane& lane) {
    Network& network = node.network;
    lane.armed = false;
    if (lane.queue.empty()) {
        return;
    }
    Request& request = *lane.queue.front();
    const Time due = &lane == &acknowledgements_ ? request.acknowledgement : request.arrival;
    if (due > network.clock.now()) {
        return arm(lane, due);
    }
    if (!reaches_far_end(lane)) {
        return stall(lane);
    }
    lane.stalled_since.reset();

    const bool moves_bytes = &lane == (request.carries_bytes() ? &outbound_ : &responses_);
    if (moves_bytes && !keep_unmatched(request)) {
        if (!(request.kind == Request::Kind::send ? find_receive(request) : admitted(request))) {
            return;
        }
        land_piece(request);
        if (request.pieces_left > 0) {
            return arm(lane, network.clock.now() + network.delay());
        }
    }
    pass_on(lane);
}

bool QueuePair::admitted(const Request& request) {
    if (request.local.length == 0 || (request.kind == Request::Kind::read && state != State::open)) {
        return true;
    }
    const char* why = far_node.registry.objection(request.remote.key, request.address, request.local.length,
                                                  remote_access(request.kind), route.remote);
    if (request.remote.owner != static_cast<std::uint32_t>(far_node.id)) {
        why = "the key is another process's";
    } else if (request.kind == Request::Kind::atomic && request.address % 8 != 0) {
        why = "the address is not aligned";
    }
    if (why == nullptr) {
        return true;
    }
    // A straggler that finds its key gone harms nothing but a link that is already broken.
    const bool harmless = state != State::open && far_node.registry.find(request.remote.key) == nullptr;
    require(harmless || node.network.tolerates_rejections,
            "rank {} link {} reached for {} bytes of rank {} under key {}, but {}", node.id, id,
            request.local.length, far_node.id, request.remote.key, why);
    outbound_.queue.clear();
    responses_.queue.clear();
    for (const auto& earlier : std::exchange(acknowledgements_.queue, {})) {
        finish(*earlier);
    }
    fail(WorkStatus::rejected, "remote access error");
    far->fail(WorkStatus::flushed, "the peer made an invalid request");
    return false;
}

bool QueuePair::keep_unmatched(Request& request) {
    RailState& rail = far_node.rails[route.remote];
    if (request.kind != Request::Kind::send || !node.network.model.device.shared_memory || far->filling_ ||
        !rail.shared_receives.empty()) {
        return false;
    }
    take_copy(request);
    rail.unmatched.emplace_back(far, *request.copy);
    return true;
}

bool QueuePair::find_receive(const Request& request) {
    if (!far->filling_) {
        const bool shared = node.network.model.device.shared_receives;
        RailState& rail = far_node.rails[route.remote];
        auto& queue = shared ? rail.shared_receives : far->receives_;
        if (queue.empty()) {
            require(shared, "rank {} link {} sent to rank {}, which had no receive posted", node.id, id,
                    far_node.id);
            if (state == State::open) {
                ++node.stalls;
                rail.starved.push_back(this);
            } else {
                outbound_.queue.clear();
            }
            return false;
        }
        far->filling_ = queue.front();
        queue.pop_front();
    }
    const auto& [receive, key] = *far->filling_;
    require(request.local.length <= receive.buffer.length, "rank {} sent {} bytes to a receive of {}",
            node.id, request.local.length, receive.buffer.length);
    require(key == 0 || far_node.registry.find(key) != nullptr, "rank {} deregistered a posted receive",
            far_node.id);
    return true;
}

void QueuePair::land_piece(Request& request) {
    const auto [begin, end] = request.pieces[--request.pieces_left];
    auto* remote = request.kind == Request::Kind::send ? far->filling_->receive.buffer.data
                                                       : reinterpret_cast<std::byte*>(request.address);
    if (request.kind == Request::Kind::atomic) {
        auto& word = *reinterpret_cast<std::uint64_t*>(remote);
        request.old_value = word;
        if (request.operands.kind == AtomicKind::fetch_add) {
            word += request.operands.value;
        } else if (word == request.operands.compare) {
            word = request.operands.value;
        }
    } else if (request.carries_bytes()) {
        const std::byte* source = request.copy ? request.copy->data() : request.local.data;
        store_changes({source + begin, source + end}, remote + begin);
        far_node.wake();
    } else if (state == State::open) {
        std::copy(remote + begin, remote + end, request.local.data + begin);
    }
}

void QueuePair::pass_on(Lane& lane) {
    Network& network = node.network;
    const Time now = network.clock.now();
    const std::shared_ptr<Request> request = std::move(lane.queue.front());
    lane.queue.pop_front();
    if (!lane.queue.empty()) {
        arm(lane, now);
    }

    if (&lane == &acknowledgements_) {
        return finish(*request);
    }
    if (&lane == &outbound_ && !request->carries_bytes()) {
        request->arrival = occupy(far_node.rails[route.remote], now, request->local.length, route.megabits) +
                           network.delay();
        return enqueue(responses_, request, request->arrival);
    }
    network.trace("rank {} link {} request {:#x} has landed", node.id, id, request->work.id);
    if (request->kind == Request::Kind::send && far->filling_) {
        far->heard_a_send_ = true;
        far->report_receive(*std::exchange(far->filling_, std::nullopt), request->local.length,
                            WorkStatus::ok);
    }
    if (state == State::open && (traits.completes_remotely || !request->carries_bytes())) {
        request->acknowledgement = now + network.model.timing.latency + network.delay();
        enqueue(acknowledgements_, request, request->acknowledgement);
    }
}

} // namespace ibring::sim
