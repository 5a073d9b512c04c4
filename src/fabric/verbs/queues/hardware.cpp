#include "fabric/verbs/queues/hardware.hpp"

#include "wire/records.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>

namespace ibring::verbs {
namespace {

/// For the quirk needs_large_cq. siw's library takes the mapping offset 576 KiB for an error, and refuses
/// whichever queue the kernel puts there. The completion queue is mapped first, and this size covers it.
constexpr std::uint32_t large_cq_size = 32768;
constexpr std::uint32_t least_send_depth = 16;
/// For a port that reports no limit on a message's length.
constexpr std::uint32_t cautious_max_message = 8 * mib;

/// Beyond its window, a link's own queue holds receives for control records, and our empty one.
constexpr std::size_t spare_receives = wire::control_credits + 1;
/// Room for what the fabric posts on links that the protocol has not yet heard of.
constexpr std::size_t completions_while_opening = 64;
/// Room for the two markers that drain a datagram queue.
constexpr std::size_t completions_for_markers = 2;
constexpr std::uint8_t hop_limit = 64;
constexpr std::uint8_t rnr_wait_640_us = 12;
constexpr std::uint8_t rnr_retry_for_ever = 7;

std::uint32_t at_most(std::size_t wanted, std::uint32_t limit) {
    return static_cast<std::uint32_t>(std::min<std::size_t>(wanted, limit));
}

/// On AMD's processors, strictly ordered PCIe writes fall well short of a fast port's rate.
bool relaxed_ordering_pays() {
#if defined(__x86_64__)
    return __builtin_cpu_is("amd");
#else
    return false;
#endif
}

std::uint32_t send_depth_of(const Adapter& adapter) {
    const std::uint32_t depth = at_most(adapter.profile.send_depth, adapter.capabilities.max_queue_depth);
    // One less, because a read's completion can be seen just before its place is free.
    return adapter.profile.quirks.full_read_queue_stalls
               ? std::min(depth, std::max(adapter.capabilities.max_read_depth - 1, least_send_depth))
               : depth;
}

std::size_t link_bound(const Discovery& discovery) {
    constexpr std::size_t fewest = 4;
    constexpr std::size_t most = 256;
    if (discovery.settings().max_links != 0) {
        return discovery.settings().max_links;
    }
    std::size_t bound = most;
    for (const PortIndex rail : discovery.rails) {
        const std::size_t share =
            discovery.device(rail).capabilities.max_queue_pairs / discovery.place.ranks_on_host;
        // Each rail keeps two UD queue pairs.
        const auto standing = 2 * static_cast<std::size_t>(
                                      std::ranges::count(discovery.rails, rail.device, &PortIndex::device));
        bound = std::min(bound, share - std::min(share, standing));
    }
    return std::max(bound, fewest);
}

std::size_t share_of_address_handles(const Discovery& discovery) {
    std::size_t share = SIZE_MAX;
    for (const PortIndex rail : discovery.rails) {
        // Some drivers have no limit, and report 0.
        if (const std::size_t limit = discovery.device(rail).capabilities.max_address_handles) {
            share = std::min(share, limit / discovery.place.ranks_on_host / discovery.rails.size());
        }
    }
    return share;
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

Adapter::Adapter(const Device& device)
    : name(device.name), profile(device.profile), capabilities(device.capabilities),
      numa_node(device.numa_node),
      relaxed_ordering(profile.relaxed_ordering.value_or(relaxed_ordering_pays())),
      context(created<Context>(open_device(name).release(), name, "open the device")),
      domain(created<Domain>(ibv_alloc_pd(context.get()), name, "make a protection domain")),
      thread_domain(make_thread_domain(context.get())), unlocked(combine(domain.get(), thread_domain.get())),
      reports_last_receive(!profile.quirks.no_last_wqe_event) {
    capabilities.atomics = capabilities.atomics && !profile.disable.atomics;
    make_nonblocking(context->async_fd);
}

LocalPort::LocalPort(Adapter& owner, Port facts, const RailPlan& plan)
    : adapter(owner), port(std::move(facts)),
      max_inline(owner.profile.disable.inline_data || owner.profile.quirks.ignores_inline
                     ? 0
                     : at_most(owner.profile.max_inline, UINT16_MAX)),
      memory_(plan.memory), send_depth_(send_depth_of(owner)),
      own_receives_(plan.shared_receives
                        ? 0
                        : static_cast<std::uint32_t>(plan.settings.receive_window + spare_receives)) {
    make_completion_queue(plan);
    if (plan.shared_receives) {
        make_shared_queue(plan.settings.receive_buffers_max);
    }
    if (plan.connector == ConnectorChoice::rdmacm) {
        proof_page = make_pages(largest_mtu,
                                IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ);
    }
    // A trial finds the inline limit, and shows at start-up that links can be made at all.
    ibv_qp_init_attr shape = queue_pair_shape();
    if (!create_with_most_inline(adapter.domain.get(), shape)) {
        throw refusal(errno, shape.cap);
    }
    max_inline = shape.cap.max_inline_data;
    extended_posts = QueuePair(create_extended(adapter, queue_pair_shape())) != nullptr;
}

void LocalPort::make_completion_queue(const RailPlan& plan) {
    const Settings& profile = adapter.profile;
    const std::size_t spare = plan.connector == ConnectorChoice::ud && plan.shared_receives
                                  ? completions_for_markers
                                  : completions_for_markers + completions_while_opening;
    const std::size_t least =
        std::min(profile.cq_size, plan.settings.receive_buffers_max + cq_room_for_sends);
    const std::size_t affordable =
        profile.quirks.kernel_queues ? SIZE_MAX : memory_.affordable_completions(plan.rails);
    const std::uint32_t size = at_most(std::max(std::min(profile.cq_size, affordable), least + spare),
                                       adapter.capabilities.max_cq_size);
    completion_capacity = static_cast<std::uint32_t>(size - std::min<std::size_t>(spare, size));

    wakeups = created<CompletionChannel>(ibv_create_comp_channel(adapter.context.get()), port.name,
                                         "make a completion channel");
    make_nonblocking(wakeups->fd);
    const std::uint32_t entries = profile.quirks.needs_large_cq ? std::max(size, large_cq_size) : size;
    completions = created<CompletionQueue>(
        ibv_create_cq(adapter.context.get(), static_cast<int>(entries), nullptr, wakeups.get(), 0), port.name,
        "make a completion queue");
    completions_charge_ = charge_queue(completion_queue_bytes(entries));
}

void LocalPort::make_shared_queue(std::size_t depth) {
    if (depth > adapter.capabilities.max_srq_depth) {
        throw Error(port.name,
                    fmt::format("a shared receive queue holds at most {} buffers here",
                                adapter.capabilities.max_srq_depth),
                    "lower btl_ibring_receive_buffers_max");
    }
    ibv_srq_init_attr shape{.attr = {static_cast<std::uint32_t>(depth), 1, 0}};
    receives = created<SharedQueue>(ibv_create_srq(adapter.domain.get(), &shape), port.name,
                                    "make a shared receive queue");
    receives_charge_ = charge_queue(shared_queue_bytes(depth));
}

OwnMemory::Charge LocalPort::charge_queue(std::size_t bytes) const {
    return memory_.charge(adapter.profile.quirks.kernel_queues ? 0 : bytes);
}

OwnPages LocalPort::make_pages(std::size_t length, int access) const {
    return {memory_, adapter.domain.get(), port.name, length, access};
}

ibv_qp_init_attr LocalPort::queue_pair_shape() const {
    ibv_qp_cap shape{send_depth_, own_receives_, 1, receives ? 0U : 1U, max_inline};
    if (!adapter.profile.quirks.kernel_queues && !memory_.affords(queue_pair_bytes(shape))) {
        shape.max_send_wr = least_send_depth;
    }
    return {.send_cq = completions.get(),
            .recv_cq = completions.get(),
            .srq = receives.get(),
            .cap = shape,
            .qp_type = IBV_QPT_RC};
}

Shortage LocalPort::refusal(int error, const ibv_qp_cap& shape) const {
    return queue_pair_refusal(adapter.domain.get(), port.name, error, queue_pair_bytes(shape),
                              adapter.capabilities.max_queue_pairs);
}

ChargedQueuePair LocalPort::create_queue_pair(LinkId link) const {
    ibv_qp_init_attr shape = queue_pair_shape();
    shape.qp_context = reinterpret_cast<void*>(std::uintptr_t{link});
    const auto create = [&] {
        ibv_qp_init_attr granted = shape;
        return QueuePair(extended_posts ? create_extended(adapter, granted)
                                        : ibv_create_qp(adapter.domain.get(), &granted));
    };
    const std::lock_guard lock(numbering);
    QueuePair made = create();
    if (!made && errno == ENOMEM && shape.cap.max_send_wr > least_send_depth) {
        shape.cap.max_send_wr = least_send_depth;
        made = create();
    }
    if (!made) {
        throw refusal(errno, shape.cap);
    }
    return {std::move(made), shape.cap.max_send_wr, charge_queue(queue_pair_bytes(shape.cap))};
}

ChargedQueuePair LocalPort::create_ud_queue_pair(ibv_qp_init_attr& shape) const {
    shape.qp_type = IBV_QPT_UD;
    QueuePair made = create_with_most_inline(adapter.domain.get(), shape);
    if (!made) {
        throw refusal(errno, shape.cap);
    }
    return {std::move(made), shape.cap.max_send_wr, charge_queue(queue_pair_bytes(shape.cap))};
}

void LocalPort::start_ud(ibv_qp* queue_pair, std::uint32_t queue_key) const {
    ibv_qp_attr to{};
    to.pkey_index = port.pkey_index;
    to.port_num = port.number;
    to.qkey = queue_key;
    const auto move = [&](ibv_qp_state state, int fields) {
        to.qp_state = state;
        if (const int error = ibv_modify_qp(queue_pair, &to, IBV_QP_STATE | fields)) {
            throw resource_error(port.name, "start a UD queue pair", error);
        }
    };
    move(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
    move(IBV_QPS_RTR, 0);
    move(IBV_QPS_RTS, IBV_QP_SQ_PSN);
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
    const Settings& profile = adapter.profile;
    const std::uint32_t max_message =
        now.max_msg_sz != 0 ? std::min(now.max_msg_sz, 1U << 31) : cautious_max_message;
    const std::uint32_t read_depth = profile.quirks.full_read_queue_stalls
                                         ? adapter.capabilities.max_read_depth
                                         : at_most(profile.read_depth, adapter.capabilities.max_read_depth);
    return {.mtu = usable_mtu(mtu_bytes(now.active_mtu), profile),
            .max_inline = static_cast<std::uint16_t>(max_inline),
            .read_depth = static_cast<std::uint8_t>(std::min(read_depth, 255U)),
            .max_transfer =
                profile.max_transfer != 0 ? at_most(profile.max_transfer, max_message) : max_message,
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
    address.sl = static_cast<std::uint8_t>(adapter.profile.service_level);
    if (port.link_layer == LinkLayer::infiniband) {
        address.dlid = path.lid;
        if (!path.needs_grh && !port.needs_grh) {
            return address;
        }
    }
    address.is_global = 1;
    std::memcpy(address.grh.dgid.raw, path.remote.data(), path.remote.size());
    address.grh.sgid_index = gid_index(path);
    address.grh.hop_limit = hop_limit;
    address.grh.traffic_class = static_cast<std::uint8_t>(adapter.profile.traffic_class);
    return address;
}

AddressHandle LocalPort::make_address_handle(const Path& path, Lookups& lookups) const {
    const char* what = "reach the peer's address";
    const Time start = monotonic_now();
    if (!lookups.allows(path.remote, start)) {
        throw passing_error(port.name, what, EHOSTUNREACH);
    }
    ibv_ah_attr address = address_of(path);
    AddressHandle handle(ibv_create_ah(adapter.domain.get(), &address));
    if (!handle) {
        const int error = errno;
        lookups.note_failure(path.remote, start, monotonic_now());
        throw passing_error(port.name, what, error);
    }
    return handle;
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
    to.timeout = static_cast<std::uint8_t>(adapter.profile.ack_timeout);
    // A device that takes 7 to mean for ever would never report a peer or a queue pair that is gone.
    to.retry_cnt = static_cast<std::uint8_t>(
        at_most(adapter.profile.retry_count, adapter.profile.quirks.endless_retries ? 6 : 7));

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

Hardware::Hardware(const Discovery& discovery)
    : settings(discovery.settings()), memory(settings.pinned_limit), max_links(link_bound(discovery)),
      address_handles(share_of_address_handles(discovery)) {
    // iWARP cannot make a send wait for a buffer, so its links never share a queue.
    const bool shared = !settings.disable.srq && std::ranges::all_of(discovery.rails, [&](PortIndex index) {
        return discovery.device(index).capabilities.srq &&
               discovery.port(index).link_layer != LinkLayer::iwarp;
    });
    const RailPlan plan{settings, memory, discovery.rails.size(), shared, discovery.connector};
    for (const PortIndex index : discovery.rails) {
        const Device& device = discovery.device(index);
        const auto known = std::ranges::find(adapters, device.name, &Adapter::name);
        Adapter& adapter = known != adapters.end() ? *known : adapters.emplace_back(device);
        rails.emplace_back(adapter, discovery.port(index), plan);
    }
}

} // namespace ibring::verbs
