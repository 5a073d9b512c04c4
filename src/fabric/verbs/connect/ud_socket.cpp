#include "fabric/verbs/connect/ud_socket.hpp"

#include <algorithm>

namespace ibring::verbs {

UdSocket::UdSocket(const LocalPort& port, std::uint32_t queue_key) : port_(port), queue_key_(queue_key) {
    const std::string& name = port.port.name;
    ibv_context* context = port.adapter.context.get();
    const std::size_t length = align_up(sizeof(Slots), page_size());
    pages_ = map_pages(length);
    if (!pages_) {
        throw resource_error(name, "map the handshake's buffers", errno);
    }
    region_ =
        created<Region>(ibv_reg_mr(port.adapter.domain.get(), pages_.get(), length, IBV_ACCESS_LOCAL_WRITE),
                        name, "register the handshake's buffers");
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
    ibv_qp_init_attr shape{.send_cq = sent_.get(),
                           .recv_cq = received_.get(),
                           .cap = {send_slots, receive_slots, 1, 1, 0},
                           .qp_type = IBV_QPT_UD,
                           .sq_sig_all = 1};
    queue_pair_ =
        created<QueuePair>(ibv_create_qp(port.adapter.domain.get(), &shape), name, "make a UD queue pair");
    start();
}

/// Also revives the queue pair after an error, under the number that peers know.
void UdSocket::start() {
    ibv_qp_attr to{};
    to.pkey_index = port_.port.pkey_index;
    to.port_num = port_.port.number;
    to.qkey = queue_key_;
    const auto move = [&](ibv_qp_state state, int fields) {
        to.qp_state = state;
        if (const int error = ibv_modify_qp(queue_pair_.get(), &to, IBV_QP_STATE | fields)) {
            throw resource_error(port_.port.name, "start the UD queue pair", error);
        }
    };
    move(IBV_QPS_RESET, 0);
    for (ibv_cq* queue : {sent_.get(), received_.get()}) {
        for (ibv_wc flushed{}; ibv_poll_cq(queue, 1, &flushed) > 0;) {
        }
        ibv_req_notify_cq(queue, 0);
    }
    destinations_ = {};
    move(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
    broken_ = false;
    for (std::size_t slot = 0; slot < receive_slots; ++slot) {
        post_receive(slot);
    }
    move(IBV_QPS_RTR, 0);
    move(IBV_QPS_RTS, IBV_QP_SQ_PSN);
}

void UdSocket::post_receive(std::size_t slot) {
    auto& buffer = slots().incoming[slot];
    ibv_sge piece{reinterpret_cast<std::uintptr_t>(buffer.data()), sizeof buffer, region_->lkey};
    ibv_recv_wr request{.wr_id = slot, .sg_list = &piece, .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    broken_ = ibv_post_recv(queue_pair_.get(), &request, &refused) != 0 || broken_;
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
        start();
    }
    const auto slot =
        static_cast<std::size_t>(std::ranges::find(destinations_, AddressHandle{}) - destinations_.begin());
    if (slot == send_slots) {
        return; // As if lost on the way.
    }
    ibv_ah_attr address = port_.address_of(path);
    AddressHandle destination(ibv_create_ah(port_.adapter.domain.get(), &address));
    if (!destination) {
        throw passing_error(port_.port.name, "reach the peer's address", errno);
    }
    const auto bytes = encode(Datagram{message, path.type, path.local, path.remote, queue_key_});
    std::ranges::copy(bytes, slots().outgoing[slot].begin());
    ibv_sge piece{reinterpret_cast<std::uintptr_t>(slots().outgoing[slot].data()), datagram_size,
                  region_->lkey};
    ibv_send_wr request{.wr_id = slot, .sg_list = &piece, .num_sge = 1, .opcode = IBV_WR_SEND};
    request.wr.ud = {destination.get(), path.queue_pair, path.queue_key};
    ibv_send_wr* refused = nullptr;
    if (ibv_post_send(queue_pair_.get(), &request, &refused) != 0) {
        start();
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
        const Bytes bytes = Bytes(slots().incoming.at(done.wr_id)).first(done.byte_len);
        if (const auto datagram = decode_datagram(bytes.subspan(std::min(route_header_size, bytes.size())))) {
            arrivals.push_back({datagram->message,
                                {datagram->type, datagram->destination, datagram->source, done.slid, 0,
                                 done.src_qp, datagram->queue_key}});
        }
    }
    for (const std::size_t slot : emptied) {
        post_receive(slot);
    }
    if (broken_) {
        start();
    }
    return arrivals;
}

} // namespace ibring::verbs
