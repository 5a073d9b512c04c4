#include "adapter/queue_pair.hpp"

namespace model {
namespace {

std::uint64_t queue_bytes(const ibv_qp_cap& cap) {
    const std::uint64_t request_bytes = 64 + cap.max_inline_data;
    return whole_pages(0, cap.max_send_wr * request_bytes + ReceiveQueue::bytes_for(cap.max_recv_wr));
}

std::atomic<std::uint32_t>& in_use(ibv_context* context) {
    return subnet().queue_pairs_in_use[Context::of(context).first_port];
}

/// The attributes that the specification demands for a step towards `state`.
int required_fields(ibv_qp_state state, bool datagrams) {
    switch (state) {
    case IBV_QPS_INIT:
        return IBV_QP_PKEY_INDEX | IBV_QP_PORT | (datagrams ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
    case IBV_QPS_RTR:
        return datagrams ? 0
                         : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                               IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    default:
        return IBV_QP_SQ_PSN |
               (datagrams ? 0
                          : IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
    }
}

} // namespace

bool concerns_queue_pair(const ibv_async_event& event) {
    return event.event_type == IBV_EVENT_QP_LAST_WQE_REACHED || event.event_type == IBV_EVENT_QP_ACCESS_ERR;
}

QueuePair* QueuePair::create(ibv_pd* domain, ibv_qp_init_attr& wanted) {
    const auto refuse = [](int error) {
        errno = error;
        return nullptr;
    };
    const Port& device = Context::of(domain->context).traits();
    ibv_qp_cap cap = wanted.cap;
    if (wanted.qp_type != IBV_QPT_RC && (wanted.qp_type != IBV_QPT_UD || device.no_ud)) {
        return refuse(EOPNOTSUPP);
    }
    if (cap.max_inline_data > device.max_inline || cap.max_send_sge > max_pieces ||
        std::max(cap.max_send_wr, cap.max_recv_wr) > max_queue_depth) {
        return refuse(EINVAL);
    }
    cap.max_send_wr = std::bit_ceil(cap.max_send_wr);
    cap.max_recv_wr = wanted.srq != nullptr ? 0 : std::bit_ceil(cap.max_recv_wr);
    if (!device.ignores_inline) {
        cap.max_inline_data = std::min((cap.max_inline_data + 63) / 64 * 64, device.max_inline);
    }

    Engine& engine = Engine::instance();
    if (!engine.pin(queue_bytes(cap))) {
        return refuse(ENOMEM);
    }
    Endpoint* endpoint = ++in_use(domain->context) <= device.max_qp ? engine.net.endpoints.claim() : nullptr;
    if (endpoint == nullptr) {
        --in_use(domain->context);
        engine.unpin(queue_bytes(cap));
        return refuse(ENOMEM);
    }
    wanted.cap = cap;
    return new QueuePair(domain, wanted, *endpoint);
}

QueuePair::QueuePair(ibv_pd* domain, const ibv_qp_init_attr& granted, Endpoint& claimed)
    : ibv_qp{.context = domain->context,
             .qp_context = granted.qp_context,
             .pd = domain,
             .send_cq = granted.send_cq,
             .recv_cq = granted.recv_cq,
             .srq = granted.srq,
             .qp_num = claimed.number,
             .qp_type = granted.qp_type},
      endpoint(claimed), shape(granted), requester(*this), responder(*this) {
    endpoint.datagrams = qp_type == IBV_QPT_UD;
    endpoint.armed_index = receives().armed_index;
    endpoint.process = engine.index;
    endpoint.port = Context::of(context).first_port;
    endpoint.domain = domain->handle;
    endpoint.acknowledged = 0;
    endpoint.refusal = IBV_WC_SUCCESS;
    engine.add(*this);
}

QueuePair::~QueuePair() {
    --in_use(context);
    engine.unpin(queue_bytes(shape.cap));
}

void QueuePair::withdraw() {
    engine.work(); // Hardware would already have taken what has arrived.
    engine.remove(*this);
    endpoint.receiving = false;
    endpoint.number = 0;
    discard_completions();
    Context::of(context).events.discard_if(
        [&](const ibv_async_event& event) { return concerns_queue_pair(event) && event.element.qp == this; });
}

void QueuePair::discard_completions() {
    sends().discard(qp_num);
    receives().discard(qp_num);
}

void QueuePair::raise(ibv_event_type event) {
    Context::of(context).events.push({.element = {.qp = this}, .event_type = event});
}

void QueuePair::fail(ibv_wc_status status) {
    const bool fresh = state != IBV_QPS_ERR;
    state = IBV_QPS_ERR;
    endpoint.receiving = false;
    requester.flush(status);
    responder.flush();
    if (fresh && srq != nullptr) {
        raise(IBV_EVENT_QP_LAST_WQE_REACHED);
    }
}

bool QueuePair::allows(const ibv_qp_attr& to, int fields) const {
    const Context& device = Context::of(context);
    if (((fields & IBV_QP_AV) != 0 && !device.accepts(to.ah_attr)) ||
        ((fields & IBV_QP_PORT) != 0 && !device.port(to.port_num)) ||
        ((fields & IBV_QP_PKEY_INDEX) != 0 && to.pkey_index >= port().pkeys.size())) {
        return false;
    }
    if ((fields & IBV_QP_STATE) == 0 || to.qp_state == IBV_QPS_RESET || to.qp_state == IBV_QPS_ERR) {
        return true;
    }
    if (to.qp_state == state) {
        return state != IBV_QPS_RTR;
    }
    const int required = required_fields(to.qp_state, endpoint.datagrams);
    return to.qp_state == state + 1 && to.qp_state <= IBV_QPS_RTS && (fields & required) == required;
}

void QueuePair::store(const ibv_qp_attr& to, int fields) {
    const auto copy = [&](int field, auto member) {
        if ((fields & field) != 0) {
            attributes.*member = to.*member;
        }
    };
    copy(IBV_QP_PORT, &ibv_qp_attr::port_num);
    copy(IBV_QP_PKEY_INDEX, &ibv_qp_attr::pkey_index);
    copy(IBV_QP_QKEY, &ibv_qp_attr::qkey);
    copy(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags);
    copy(IBV_QP_AV, &ibv_qp_attr::ah_attr);
    copy(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu);
    copy(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num);
    copy(IBV_QP_RQ_PSN, &ibv_qp_attr::rq_psn);
    copy(IBV_QP_SQ_PSN, &ibv_qp_attr::sq_psn);
    copy(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout);
    copy(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt);

    if ((fields & IBV_QP_PORT) != 0) {
        endpoint.port = *Context::of(context).port(to.port_num);
        attachment = &engine.attach(endpoint.port);
        endpoint.inbox = attachment->inbox_index;
    }
    if ((fields & IBV_QP_AV) != 0) {
        destination = resolve(engine.net.ports, endpoint.port, to.ah_attr);
    }
    endpoint.pkey = port().pkeys[attributes.pkey_index];
    endpoint.access = attributes.qp_access_flags;
    endpoint.partner = attributes.dest_qp_num;
    endpoint.first_psn = attributes.rq_psn;
}

int QueuePair::modify(const ibv_qp_attr& to, int fields) {
    if (!allows(to, fields)) {
        return EINVAL;
    }
    store(to, fields);
    if ((fields & IBV_QP_STATE) == 0) {
        return 0;
    }
    engine.work(); // What has arrived meets the old state.
    if (to.qp_state == IBV_QPS_ERR || (to.qp_state == IBV_QPS_RESET && port().no_reset)) {
        requester.advance();
        fail();
        return 0;
    }
    if (to.qp_state == IBV_QPS_RESET) {
        requester.reset();
        responder.reset();
        discard_completions();
    }
    state = to.qp_state;
    endpoint.receiving = state >= IBV_QPS_RTR;
    return 0;
}

} // namespace model
