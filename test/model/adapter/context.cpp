#include "adapter/context.hpp"

#include "adapter/queue_pair.hpp"

namespace model {
namespace {

int poll_cq(ibv_cq* queue, int most, ibv_wc* entries) {
    return static_cast<CompletionQueue*>(queue)->poll({entries, static_cast<std::size_t>(most)});
}

int req_notify_cq(ibv_cq* queue, int solicited_only) {
    static_cast<CompletionQueue*>(queue)->arm(solicited_only != 0 ? Armed::for_solicited : Armed::for_any);
    return 0;
}

template <class Request>
int post_each(Engine& engine, Request* chain, Request** refused, auto post) {
    const std::lock_guard guard(engine);
    for (Request* request = chain; request != nullptr; request = request->next) {
        if (const int error = post(*request)) {
            *refused = request;
            return error;
        }
    }
    return 0;
}

int post_send(ibv_qp* handle, ibv_send_wr* chain, ibv_send_wr** refused) {
    auto& queue_pair = *static_cast<QueuePair*>(handle);
    return post_each(queue_pair.engine, chain, refused,
                     [&](const ibv_send_wr& request) { return queue_pair.requester.post(request); });
}

int post_recv(ibv_qp* handle, ibv_recv_wr* chain, ibv_recv_wr** refused) {
    auto& queue_pair = *static_cast<QueuePair*>(handle);
    return post_each(queue_pair.engine, chain, refused,
                     [&](const ibv_recv_wr& request) { return queue_pair.responder.post(request); });
}

int post_srq_recv(ibv_srq* handle, ibv_recv_wr* chain, ibv_recv_wr** refused) {
    auto& receives = static_cast<SharedReceiveQueue*>(handle)->receives;
    return post_each(Engine::instance(), chain, refused,
                     [&](const ibv_recv_wr& request) { return receives.push(request); });
}

} // namespace

Context::Context(Device& device) : verbs_context{}, first_port(device.first_port) {
    sz = sizeof(verbs_context);
    context.device = &device;
    context.cmd_fd = -1;
    context.async_fd = events.descriptor();
    context.num_comp_vectors = 1;
    context.abi_compat = __VERBS_ABI_IS_EXTENDED;
    context.ops.poll_cq = poll_cq;
    context.ops.req_notify_cq = req_notify_cq;
    context.ops.post_send = post_send;
    context.ops.post_recv = post_recv;
    context.ops.post_srq_recv = post_srq_recv;
    for (unsigned i = 0; i < ports_per_device; ++i) {
        state_changes_[i] = subnet().ports[first_port + i].state_changes;
        down_[i] = subnet().ports[first_port + i].down;
    }
}

std::optional<PortId> Context::port(unsigned number) const {
    const auto id = static_cast<PortId>(first_port + number - 1);
    const bool exists = number >= 1 && number <= ports_per_device && subnet().ports[id].present;
    return exists ? std::optional(id) : std::nullopt;
}

bool Context::accepts(const ibv_ah_attr& address) const {
    const auto id = port(address.port_num);
    if (!id) {
        return false;
    }
    const Port& from = subnet().ports[*id];
    return address.is_global != 0 ? address.grh.sgid_index == 0 : !from.grh && from.roce == 0;
}

void Context::report_changes() {
    for (unsigned i = 0; i < ports_per_device && port(i + 1); ++i) {
        for (; state_changes_[i] != subnet().ports[first_port + i].state_changes; ++state_changes_[i]) {
            down_[i] = !down_[i];
            events.push({.element = {.port_num = static_cast<int>(i + 1)},
                         .event_type = down_[i] ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE});
        }
    }
    if (traits().fatal && !failed_) {
        failed_ = true;
        events.push({.event_type = IBV_EVENT_DEVICE_FATAL});
    }
}

} // namespace model
