// The functions of libibverbs that find, open and query devices.
#include "adapter/queue_pair.hpp"

#include <endian.h>

#include <cstdio>
#include <cstring>

using namespace model;

namespace {

std::array<Device, devices_per_host> make_devices() {
    std::array<Device, devices_per_host> devices{};
    for (unsigned index = 0; index < devices.size(); ++index) {
        Device& device = devices[index];
        device.first_port = port_id(this_host(), index, 1);
        device.node_type = IBV_NODE_CA;
        device.transport_type = IBV_TRANSPORT_IB;
        device_name(index).copy(device.name, sizeof device.name - 1);
        std::snprintf(device.dev_name, sizeof device.dev_name, "uverbs%u", index);
        std::snprintf(device.dev_path, sizeof device.dev_path, "/sys/class/infiniband_verbs/uverbs%u", index);
        std::snprintf(device.ibdev_path, sizeof device.ibdev_path, "/sys/class/infiniband/%s",
                      device_name(index).c_str());
    }
    return devices;
}

std::uint16_t pkey_count(const Port& port) {
    const auto last =
        std::find_if(port.pkeys.rbegin(), port.pkeys.rend(), [](auto pkey) { return pkey != 0; });
    return static_cast<std::uint16_t>(port.pkeys.rend() - last);
}

EventsTaken* events_taken_for(const ibv_async_event& event) {
    if (event.event_type == IBV_EVENT_SRQ_LIMIT_REACHED) {
        return &static_cast<SharedReceiveQueue*>(event.element.srq)->events_taken;
    }
    return concerns_queue_pair(event) ? &static_cast<QueuePair*>(event.element.qp)->events_taken : nullptr;
}

} // namespace

extern "C" {

ibv_device** ibv_get_device_list(int* num_devices) {
    static auto devices = make_devices();
    auto** list = new ibv_device* [devices.size() + 1] {};
    int found = 0;
    for (Device& device : devices) {
        if (subnet().ports[device.first_port].present) {
            list[found++] = &device;
        }
    }
    if (num_devices != nullptr) {
        *num_devices = found;
    }
    return list;
}

void ibv_free_device_list(ibv_device** list) {
    delete[] list;
}

const char* ibv_get_device_name(ibv_device* device) {
    return device->name;
}

__be64 ibv_get_device_guid(ibv_device* device) {
    return guid_of(static_cast<Device*>(device)->first_port);
}

int ibv_fork_init() {
    return 0;
}

ibv_fork_status ibv_is_fork_initialized() {
    return IBV_FORK_UNNEEDED;
}

// UCX asks these of any device with Mellanox's vendor number.
bool mlx5dv_is_supported(ibv_device* /*device*/) {
    return false;
}

ibv_context* mlx5dv_open_device(ibv_device* /*device*/, void* /*attributes*/) {
    errno = EOPNOTSUPP;
    return nullptr;
}

ibv_context* ibv_open_device(ibv_device* device) {
    Engine& engine = Engine::instance();
    const std::lock_guard guard(engine);
    return &engine.contexts.emplace_back(new Context(*static_cast<Device*>(device)))->context;
}

int ibv_close_device(ibv_context* context) {
    Engine& engine = Engine::instance();
    const std::lock_guard guard(engine);
    std::erase(engine.contexts, &Context::of(context));
    delete &Context::of(context);
    return 0;
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
    const bool found = Context::of(context).events.pop([&](const ibv_async_event& next) {
        *event = next;
        if (EventsTaken* taken = events_taken_for(next)) {
            taken->add(1);
        }
    });
    return found ? 0 : -1;
}

void ibv_ack_async_event(ibv_async_event* event) {
    if (EventsTaken* taken = events_taken_for(*event)) {
        taken->add(-1);
    }
}

int ibv_query_device(ibv_context* context, ibv_device_attr* device_attr) {
    const Context& device = Context::of(context);
    const Port& traits = device.traits();
    constexpr int plenty = 1 << 16;
    constexpr int read_depth = 16;
    *device_attr = {.fw_ver = "model",
                    .node_guid = guid_of(device.first_port),
                    .sys_image_guid = guid_of(device.first_port),
                    .max_mr_size = UINT64_MAX,
                    .page_size_cap = ~std::uint64_t{4095},
                    .vendor_id = traits.vendor,
                    .vendor_part_id = traits.part,
                    .max_qp = static_cast<int>(traits.max_qp),
                    .max_qp_wr = max_queue_depth,
                    .device_cap_flags = IBV_DEVICE_RC_RNR_NAK_GEN,
                    .max_sge = max_pieces,
                    .max_sge_rd = max_pieces,
                    .max_cq = plenty,
                    .max_cqe = (1 << 22) - 1,
                    .max_mr = Subnet::max_regions,
                    .max_pd = plenty,
                    .max_qp_rd_atom = read_depth,
                    .max_res_rd_atom = read_depth * plenty,
                    .max_qp_init_rd_atom = read_depth,
                    .atomic_cap = traits.no_atomics ? IBV_ATOMIC_NONE : IBV_ATOMIC_HCA,
                    .max_ah = plenty,
                    .max_srq = traits.no_srq ? 0 : plenty,
                    .max_srq_wr = traits.no_srq ? 0 : static_cast<int>(max_queue_depth - 1),
                    .max_srq_sge = traits.no_srq ? 0 : max_pieces,
                    .max_pkeys = pkey_count(traits),
                    .phys_port_cnt = static_cast<std::uint8_t>(device.port(2) ? 2 : 1)};
    return 0;
}

int(ibv_query_port)(ibv_context* context, std::uint8_t port_num, _compat_ibv_port_attr* port_attr) {
    const auto id = Context::of(context).port(port_num);
    if (!id) {
        return EINVAL;
    }
    const Port& port = subnet().ports[*id];
    if (port.fatal) {
        return EIO;
    }
    const bool ethernet = port.roce != 0;
    // Four lanes, at the fastest of QDR, FDR, EDR and HDR that the rate allows.
    const std::uint8_t speed = port.gbits >= 200 ? 64 : port.gbits >= 100 ? 32 : port.gbits >= 50 ? 16 : 4;
    const ibv_port_attr attributes{
        .state = port.down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE,
        .max_mtu = IBV_MTU_4096,
        .active_mtu = static_cast<ibv_mtu>(std::bit_width(port.mtu) - 8),
        .gid_tbl_len = 1,
        .max_msg_sz = port.max_message,
        .pkey_tbl_len = pkey_count(port),
        .lid = static_cast<std::uint16_t>(ethernet ? 0 : *id + 1),
        .sm_lid = static_cast<std::uint16_t>(ethernet ? 0 : 1),
        .max_vl_num = 4,
        .subnet_timeout = 18,
        .active_width = 2,
        .active_speed = speed,
        .phys_state = static_cast<std::uint8_t>(port.down ? 2 : 5),
        .link_layer =
            static_cast<std::uint8_t>(ethernet ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND),
        .flags = static_cast<std::uint8_t>(port.grh || ethernet ? IBV_QPF_GRH_REQUIRED : 0)};
    // The caller's structure may be the older, shorter one.
    std::memcpy(port_attr, &attributes, offsetof(ibv_port_attr, port_cap_flags2));
    return 0;
}

int ibv_query_pkey(ibv_context* context, std::uint8_t port_num, int index, __be16* pkey) {
    const auto id = Context::of(context).port(port_num);
    if (!id || index < 0 || index >= pkey_count(subnet().ports[*id])) {
        return -1;
    }
    *pkey = htobe16(subnet().ports[*id].pkeys[index]);
    return 0;
}

int _ibv_query_gid_ex(ibv_context* context, std::uint32_t port_num, std::uint32_t gid_index,
                      ibv_gid_entry* entry, std::uint32_t /*flags*/, std::size_t /*entry_size*/) {
    const auto id = Context::of(context).port(port_num);
    if (!id || gid_index != 0) {
        return EINVAL;
    }
    *entry = {.gid = gid_of(subnet().ports, *id),
              .port_num = port_num,
              .gid_type = subnet().ports[*id].roce != 0 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_IB};
    return 0;
}

int ibv_query_gid(ibv_context* context, std::uint8_t port_num, int index, ibv_gid* gid) {
    ibv_gid_entry entry{};
    const int error = ibv_query_gid_ex(context, port_num, index, &entry, 0);
    *gid = entry.gid;
    return error == 0 ? 0 : -1;
}

ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, std::size_t max_entries,
                             std::uint32_t /*flags*/, std::size_t /*entry_size*/) {
    std::uint32_t count = 0;
    for (ibv_gid_entry entry{}; ibv_query_gid_ex(context, count + 1, 0, &entry, 0) == 0; ++count) {
        if (count == max_entries) {
            return -EINVAL;
        }
        entries[count] = entry;
    }
    return count;
}

/// Changes ports under a running program. Tests find it with dlsym.
void ibring_model_change(const char* statement) {
    subnet().change(statement);
}

} // extern "C"
