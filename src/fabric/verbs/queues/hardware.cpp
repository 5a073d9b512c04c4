#include "fabric/verbs/queues/hardware.hpp"

#include "ibring/wire.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>

namespace ibring::verbs {
namespace {

/// siw's library takes the mapping offset 576 KiB for an error, and refuses whichever queue the kernel puts
/// there. The completion queue is mapped first, and at this size it covers that offset.
constexpr std::uint32_t siw_least_cq_size = 32768;

/// Beyond its window, a link's own queue holds receives for control records, and our empty one.
constexpr std::size_t spare_receives = wire::control_credits + 1;
/// Room for the empty receives of links that the protocol has not yet heard of.
constexpr std::size_t spare_completions = 64;
constexpr std::uint8_t hop_limit = 64;
constexpr std::uint8_t rnr_wait_640_us = 12;
constexpr std::uint8_t rnr_retry_for_ever = 7;

std::uint32_t at_most(std::size_t wanted, std::uint32_t limit) {
    return static_cast<std::uint32_t>(std::min<std::size_t>(wanted, limit));
}

/// Soft-RoCE takes 7 to mean for ever, and would never report a peer or a queue pair that is gone.
std::uint8_t finite_retries(const Device& device, const Settings& settings) {
    return static_cast<std::uint8_t>(at_most(settings.retry_count, device.driver == "rxe" ? 6 : 7));
}

/// Null where the provider lacks the extended post interface, or cannot offer it in this shape.
ibv_qp* create_extended(const Adapter& adapter, const ibv_qp_init_attr& shape) {
    constexpr std::uint64_t transfers =
        IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ;
    constexpr std::uint64_t atomics = IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
    ibv_qp_init_attr_ex wanted{.qp_context = shape.qp_context,
                               .send_cq = shape.send_cq,
                               .recv_cq = shape.recv_cq,
                               .srq = shape.srq,
                               .cap = shape.cap,
                               .qp_type = shape.qp_type,
                               .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                               .pd = (adapter.unlocked ? adapter.unlocked : adapter.domain).get(),
                               .send_ops_flags = transfers | (adapter.capabilities.atomics ? atomics : 0)};
    return ibv_create_qp_ex(adapter.context.get(), &wanted);
}

ibv_td* make_thread_domain(ibv_context* context) {
    ibv_td_init_attr plain{};
    return ibv_alloc_td(context, &plain);
}

ibv_pd* combine(ibv_pd* protection, ibv_td* thread) {
    ibv_parent_domain_init_attr both{.pd = protection, .td = thread};
    return thread == nullptr ? nullptr : ibv_alloc_parent_domain(protection->context, &both);
}

} // namespace

Adapter::Adapter(const Device& device, const Settings& settings)
    : name(device.name), capabilities(device.capabilities), numa_node(device.numa_node),
      retry_count(finite_retries(device, settings)),
      context(created<Context>(open_device(name).release(), name, "open the device")),
      domain(created<Domain>(ibv_alloc_pd(context.get()), name, "make a protection domain")),
      thread_domain(make_thread_domain(context.get())), unlocked(combine(domain.get(), thread_domain.get())),
      reports_last_receive(device.driver != "rxe"),
      least_cq_size(device.driver == "siw" ? siw_least_cq_size : 0) {
    capabilities.atomics = capabilities.atomics && !settings.disable.atomics;
    make_nonblocking(context->async_fd);
}

LocalPort::LocalPort(Adapter& owner, Port facts, const Settings& settings, bool shared_receives)
    : adapter(owner), port(std::move(facts)),
      send_depth(at_most(settings.send_depth, owner.capabilities.max_queue_depth)),
      max_inline(settings.disable.inline_data ? 0 : at_most(settings.max_inline, UINT16_MAX)),
      settings_(settings) {
    const std::size_t spare = shared_receives ? 0 : spare_completions;
    const std::uint32_t size = at_most(settings.cq_size + spare, adapter.capabilities.max_cq_size);
    completion_capacity = static_cast<std::uint32_t>(size - std::min<std::size_t>(spare, size));
    wakeups = created<CompletionChannel>(ibv_create_comp_channel(adapter.context.get()), port.name,
                                         "make a completion channel");
    make_nonblocking(wakeups->fd);
    completions = created<CompletionQueue>(
        ibv_create_cq(adapter.context.get(), static_cast<int>(std::max(size, adapter.least_cq_size)), nullptr,
                      wakeups.get(), 0),
        port.name, "make a completion queue");
    if (shared_receives) {
        if (settings.receive_buffers_max > adapter.capabilities.max_srq_depth) {
            throw Error(port.name,
                        fmt::format("a shared receive queue holds at most {} buffers here",
                                    adapter.capabilities.max_srq_depth),
                        "lower btl_ibring_receive_buffers_max");
        }
        ibv_srq_init_attr shape{.attr = {static_cast<std::uint32_t>(settings.receive_buffers_max), 1, 0}};
        receives = created<SharedQueue>(ibv_create_srq(adapter.domain.get(), &shape), port.name,
                                        "make a shared receive queue");
    }
    // A trial finds the inline limit, and shows at start-up that links can be made at all.
    ibv_qp_init_attr shape = queue_pair_shape();
    created<QueuePair>(create_with_most_inline(adapter.domain.get(), shape).release(), port.name,
                       "make a queue pair");
    max_inline = shape.cap.max_inline_data;
    extended_posts = QueuePair(create_extended(adapter, queue_pair_shape())) != nullptr;
}

ibv_qp_init_attr LocalPort::queue_pair_shape() const {
    const auto own_receives = static_cast<std::uint32_t>(settings_.receive_window + spare_receives);
    return {.send_cq = completions.get(),
            .recv_cq = completions.get(),
            .srq = receives.get(),
            .cap = {send_depth, receives ? 0 : own_receives, 1, receives ? 0U : 1U, max_inline},
            .qp_type = IBV_QPT_RC};
}

QueuePair LocalPort::create_queue_pair(LinkId link) const {
    ibv_qp_init_attr shape = queue_pair_shape();
    shape.qp_context = reinterpret_cast<void*>(std::uintptr_t{link});
    const std::lock_guard lock(numbering);
    ibv_qp* made =
        extended_posts ? create_extended(adapter, shape) : ibv_create_qp(adapter.domain.get(), &shape);
    return created<QueuePair>(made, port.name, "make a queue pair");
}

bool LocalPort::is_active() const {
    ibv_port_attr now{};
    return !adapter.dead && ibv_query_port(adapter.context.get(), port.number, &now) == 0 &&
           now.state >= IBV_PORT_ACTIVE;
}

Terms LocalPort::terms() const {
    ibv_port_attr now{};
    if (adapter.dead || ibv_query_port(adapter.context.get(), port.number, &now) != 0) {
        throw Error(port.name, "the device has failed", "");
    }
    if (now.state < IBV_PORT_ACTIVE) {
        throw Error(port.name, "the port is down", "");
    }
    const auto limited = [](std::uint32_t limit, std::size_t setting) {
        return setting == 0 ? limit : at_most(setting, limit);
    };
    const std::uint32_t mtu = std::clamp(limited(mtu_bytes(now.active_mtu), settings_.mtu), 256U, 4096U);
    const std::uint32_t read_depth = at_most(settings_.read_depth, adapter.capabilities.max_read_depth);
    return {.mtu = static_cast<std::uint16_t>(mtu),
            .max_inline = static_cast<std::uint16_t>(max_inline),
            .read_depth = static_cast<std::uint8_t>(std::min(read_depth, 255U)),
            .max_transfer = limited(std::min(now.max_msg_sz, 1U << 31), settings_.max_transfer),
            .megabits = port.megabits};
}

/// Indices change when addresses come and go, so the one from discovery is only the first guess.
std::uint8_t LocalPort::gid_index(const Path& path) const {
    const auto fits = [&](const ibv_gid_entry& entry) {
        return gid_of(entry) == path.local && type_of(entry) == path.type;
    };
    for (const GidEntry& known : port.preferred_gids) {
        ibv_gid_entry entry{};
        if (known.subnet.address == path.local && known.type == path.type &&
            ibv_query_gid_ex(adapter.context.get(), port.number, known.index, &entry, 0) == 0 &&
            fits(entry)) {
            return static_cast<std::uint8_t>(known.index);
        }
    }
    const auto table = gid_table(adapter.context.get(), port.number);
    const auto found = std::ranges::find_if(table, fits);
    if (found == table.end()) {
        throw Error(port.name, fmt::format("the port has lost its address {}", to_string(path.local)), "");
    }
    return static_cast<std::uint8_t>(found->gid_index);
}

ibv_ah_attr LocalPort::address_of(const Path& path) const {
    ibv_ah_attr address{};
    address.port_num = port.number;
    address.sl = static_cast<std::uint8_t>(settings_.service_level);
    if (port.link_layer == LinkLayer::infiniband) {
        address.dlid = path.lid;
        return address;
    }
    address.is_global = 1;
    std::memcpy(address.grh.dgid.raw, path.remote.data(), path.remote.size());
    address.grh.sgid_index = gid_index(path);
    address.grh.hop_limit = hop_limit;
    address.grh.traffic_class = static_cast<std::uint8_t>(settings_.traffic_class);
    return address;
}

void LocalPort::connect(ibv_qp* queue_pair, const ibv_ah_attr& address, std::uint16_t pkey_index,
                        std::uint32_t other, const Terms& agreed, std::uint64_t link_name) const {
    ibv_qp_attr to{};
    to.pkey_index = pkey_index;
    to.port_num = port.number;
    to.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
                         (adapter.capabilities.atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0);
    to.ah_attr = address;
    to.path_mtu = static_cast<ibv_mtu>(std::countr_zero(agreed.mtu) - 7);
    to.dest_qp_num = other;
    // Queue pair numbers are reused. A scattered start keeps an old link's packets out of a new one.
    to.rq_psn = to.sq_psn = static_cast<std::uint32_t>((link_name * 0x9e3779b97f4a7c15) >> 40);
    to.max_dest_rd_atomic = to.max_rd_atomic = agreed.read_depth;
    to.min_rnr_timer = rnr_wait_640_us;
    to.rnr_retry = rnr_retry_for_ever;
    to.timeout = static_cast<std::uint8_t>(settings_.ack_timeout);
    to.retry_cnt = adapter.retry_count;

    const auto move = [&](ibv_qp_state state, int fields, const char* what) {
        to.qp_state = state;
        if (const int error = ibv_modify_qp(queue_pair, &to, IBV_QP_STATE | fields)) {
            throw passing_error(port.name, what, error);
        }
    };
    move(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, "initialise a queue pair");
    move(IBV_QPS_RTR,
         IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
             IBV_QP_MIN_RNR_TIMER,
         "point a queue pair at the peer");
    move(IBV_QPS_RTS,
         IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
         "start a queue pair");
}

Hardware::Hardware(const Discovery& discovery, Settings chosen) : settings(std::move(chosen)) {
    if (discovery.rails.empty()) {
        throw discovery.problem.value().error();
    }
    // iWARP cannot make a send wait for a buffer, so its links never share a queue.
    const bool shared = !settings.disable.srq && std::ranges::all_of(discovery.rails, [&](PortIndex index) {
        return discovery.device(index).capabilities.srq &&
               discovery.port(index).link_layer != LinkLayer::iwarp;
    });
    for (const PortIndex index : discovery.rails) {
        const Device& device = discovery.device(index);
        const auto known = std::ranges::find(adapters, device.name, &Adapter::name);
        Adapter& adapter = known != adapters.end() ? *known : adapters.emplace_back(device, settings);
        rails.emplace_back(adapter, discovery.port(index), settings, shared);
    }
}

} // namespace ibring::verbs
