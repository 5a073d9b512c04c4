#include "fabric/verbs/connect/ud_socket.hpp"

#include <algorithm>

namespace ibring::verbs {

UdSocket::UdSocket(const LocalPort& port, std::uint32_t queue_key)
    : port_(port), queue_key_(queue_key), pages_(port.make_pages(sizeof(Slots), IBV_ACCESS_LOCAL_WRITE)) {
    const std::string& name = port.port.name;
    ibv_context* context = port.adapter.context.get();
    channel_ =
        created<CompletionChannel>(ibv_create_comp_channel(context), name, "make a completion channel");
    make_nonblocking(channel_->fd);
    const auto make_queue = [&](std::size_t size) {
        return created<CompletionQueue>(
            ibv_create_cq(context, static_cast<int>(size), nullptr, channel_.get(), 0), name,
            "make a completion queue");
    };
    sent_ = make_queue(send_slots);
    received_ = make_queue(receive_slots);
    completions_charge_ =
        port.charge_queue(completion_queue_bytes(send_slots) + completion_queue_bytes(receive_slots));
    ibv_qp_init_attr shape{.send_cq = sent_.get(),
                           .recv_cq = received_.get(),
                           .cap = {send_slots, receive_slots, 2, 2, 0},
                           .sq_sig_all = 1};
    queue_ = port.create_ud_queue_pair(shape);
    start();
}

/// A new queue pair is in RESET already. It is not told so, because irdma takes RESET for ERROR.
void UdSocket::start() {
    ibv_req_notify_cq(sent_.get(), 0);
    ibv_req_notify_cq(received_.get(), 0);
    port_.start_ud(queue_.queue_pair.get(), queue_key_);
    broken_ = false;
    for (std::size_t slot = 0; slot < receive_slots; ++slot) {
        post_receive(slot);
    }
}

/// Revives the queue pair after an error, under the number that peers know.
void UdSocket::restart() {
    set_state(queue_.queue_pair.get(), IBV_QPS_RESET);
    for (ibv_cq* queue : {sent_.get(), received_.get()}) {
        ibv_wc flushed{};
        while (ibv_poll_cq(queue, 1, &flushed) > 0) {
        }
    }
    destinations_ = {};
    start();
}

void UdSocket::post_receive(std::size_t slot) {
    const auto& buffer = slots().incoming[slot];
    std::array pieces{pages_.piece(buffer.data(), buffer.size()),
                      pages_.piece(slots().padding.data(), largest_mtu - datagram_size)};
    ibv_recv_wr request{.wr_id = slot, .sg_list = pieces.data(), .num_sge = 2};
    ibv_recv_wr* refused = nullptr;
    broken_ = ibv_post_recv(queue_.queue_pair.get(), &request, &refused) != 0 || broken_;
}

void UdSocket::reap_sends() {
    for (ibv_wc done{}; ibv_poll_cq(sent_.get(), 1, &done) > 0;) {
        destinations_.at(done.wr_id).reset();
        broken_ = broken_ || done.status != IBV_WC_SUCCESS;
    }
}

void UdSocket::send(const Path& path, const Message& message) {
    reap_sends();
    if (broken_) {
        restart();
    }
    const auto slot =
        static_cast<std::size_t>(std::ranges::find(destinations_, AddressHandle{}) - destinations_.begin());
    if (slot == send_slots) {
        return; // As if lost on the way.
    }
    AddressHandle destination = port_.make_address_handle(path, lookups_);
    auto& buffer = slots().outgoing[slot];
    std::ranges::copy(
        encode(Datagram{message, path.type, path.local, path.remote, queue_key_, port_.port.needs_grh}),
        buffer.begin());
    const std::size_t padding = message.carries_terms() ? message.terms.mtu - datagram_size : 0;
    std::array pieces{pages_.piece(buffer.data(), buffer.size()),
                      pages_.piece(slots().padding.data(), padding)};
    ibv_send_wr request{
        .wr_id = slot, .sg_list = pieces.data(), .num_sge = padding != 0 ? 2 : 1, .opcode = IBV_WR_SEND};
    request.wr.ud = {destination.get(), path.queue_pair, path.queue_key};
    ibv_send_wr* refused = nullptr;
    if (ibv_post_send(queue_.queue_pair.get(), &request, &refused) != 0) {
        restart();
        return;
    }
    destinations_[slot] = std::move(destination);
}

std::vector<UdSocket::Arrival> UdSocket::receive() {
    ibv_cq* woken = nullptr;
    for (void* unused = nullptr; ibv_get_cq_event(channel_.get(), &woken, &unused) == 0;) {
        ibv_ack_cq_events(woken, 1);
        ibv_req_notify_cq(woken, 0);
    }
    reap_sends();
    // Slots are posted again only afterwards, so one call takes all that came before the queue was armed
    // and still ends under a flood.
    std::vector<Arrival> arrivals;
    std::vector<std::size_t> emptied;
    for (ibv_wc done{}; ibv_poll_cq(received_.get(), 1, &done) > 0;) {
        if (done.status != IBV_WC_SUCCESS) {
            broken_ = true;
            continue;
        }
        emptied.push_back(done.wr_id);
        const Bytes bytes = Bytes(slots().incoming.at(done.wr_id)).subspan(datagram_prefix);
        const auto datagram =
            done.byte_len >= datagram_prefix + datagram_size ? decode_datagram(bytes) : std::nullopt;
        if (datagram) {
            lookups_.note_heard(datagram->source);
            arrivals.push_back({datagram->message,
                                {datagram->type, datagram->destination, datagram->source, done.slid, 0,
                                 done.src_qp, datagram->queue_key, datagram->needs_grh}});
        }
    }
    for (const std::size_t slot : emptied) {
        post_receive(slot);
    }
    try {
        if (broken_) {
            restart();
        }
    } catch (const Error&) { // NOLINT(bugprone-empty-catch): the next `send` tries again, and reports it.
    }
    return arrivals;
}

} // namespace ibring::verbs
