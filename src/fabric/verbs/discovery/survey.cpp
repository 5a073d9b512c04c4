// Gathers the facts about each device and port.
#include "fabric/verbs/discovery/device_queries.hpp"
#include "fabric/verbs/discovery/judgement.hpp"
#include "fabric/verbs/discovery/system.hpp"
#include "memory/address_range.hpp"

#include <endian.h>
#include <fmt/format.h>

#include <algorithm>

namespace ibring::verbs {
namespace {

Problem failure(const Error& error) {
    return {Problem::Kind::device_failed, error.device(), error.cause(), error.remedy()};
}

Problem open_problem(const Device& device, int error) {
    if (error == ENODEV) {
        return {Problem::Kind::no_provider, device.name,
                fmt::format("libibverbs has no provider library for its driver ({})", device.driver),
                "install the ibverbs-providers package, or the vendor's own"};
    }
    if (error == EACCES || error == EPERM) {
        return {Problem::Kind::no_permission, device.name,
                "this process has no permission to open its device node",
                "allow /dev/infiniband in the container's or the job's device cgroup"};
    }
    return failure(resource_error(device.name, "open the device", error));
}

const char* state_name(ibv_port_state state) {
    switch (state) {
    case IBV_PORT_INIT:
        return "init";
    case IBV_PORT_ARMED:
        return "armed";
    case IBV_PORT_ACTIVE:
    case IBV_PORT_ACTIVE_DEFER:
        return "active";
    default:
        return "down";
    }
}

bool carries(const HostInterface& host, const Port& port, const ibv_gid_entry& entry) {
    const auto& address = host.hardware_address;
    const Gid gid = gid_of(entry);
    if (port.link_layer == LinkLayer::infiniband) {
        // An IPoIB address has 20 bytes, and ends in the port's GUID.
        return address.size() == 20 && std::equal(gid.begin() + 8, gid.end(), address.begin() + 12);
    }
    if (port.link_layer == LinkLayer::iwarp) {
        // An iWARP GID starts with the MAC address.
        return address.size() == 6 && std::equal(address.begin(), address.end(), gid.begin());
    }
    return host.index == entry.ndev_ifindex;
}

void read_addresses(ibv_context* context, Port& port, const std::vector<HostInterface>& interfaces) {
    const std::string parent = parent_interface(ibv_get_device_name(context->device));
    const auto table = gid_table(context, port.number);
    for (const HostInterface& host : interfaces) {
        if (host.interface.name == parent ||
            std::ranges::any_of(table, [&](const auto& entry) { return carries(host, port, entry); })) {
            port.interfaces.push_back(host.interface);
        }
    }
    if (port.link_layer == LinkLayer::iwarp) {
        return;
    }
    for (const ibv_gid_entry& entry : table) {
        const Gid gid = gid_of(entry);
        const std::uint8_t prefix = is_ipv4(gid) ? 128 : 64; // Unless the interface says better.
        GidEntry known{static_cast<int>(entry.gid_index), type_of(entry), {gid, prefix}};
        const auto host = std::ranges::find(interfaces, entry.ndev_ifindex, &HostInterface::index);
        if (port.link_layer == LinkLayer::roce && host != interfaces.end()) {
            known.interface = host->interface.name;
            const auto& addresses = host->interface.addresses;
            if (const auto own = std::ranges::find(addresses, gid, &Subnet::address);
                own != addresses.end()) {
                known.subnet = *own;
            }
        }
        port.gids.push_back(known);
    }
}

Port read_port(ibv_context* context, const std::string& device, std::uint8_t number,
               const std::vector<HostInterface>& interfaces) {
    Port port{fmt::format("{}:{}", device, number), number};
    ibv_port_attr attributes{};
    if (const int error = ibv_query_port(context, number, &attributes)) {
        throw resource_error(port.name, "query the port", error);
    }
    if (context->device->transport_type == IBV_TRANSPORT_IWARP) {
        port.link_layer = LinkLayer::iwarp;
    } else if (attributes.link_layer == IBV_LINK_LAYER_ETHERNET) {
        port.link_layer = LinkLayer::roce;
    }
    port.state = state_name(attributes.state);
    port.megabits = port_megabits(device, number);
    port.mtu = mtu_bytes(attributes.active_mtu);
    port.max_message = attributes.max_msg_sz;
    if (port.link_layer == LinkLayer::infiniband) {
        port.lid = attributes.lid;
        port.needs_grh = (attributes.flags & IBV_QPF_GRH_REQUIRED) != 0;
        __be16 pkey = 0;
        for (int i = 0; i < attributes.pkey_tbl_len && ibv_query_pkey(context, number, i, &pkey) == 0; ++i) {
            port.pkeys.push_back(be16toh(pkey));
        }
    }
    read_addresses(context, port, interfaces);
    return port;
}

/// No attribute tells which kinds of queue pair a device has.
void try_queue_pairs(ibv_context* context, Device& device, const Settings& settings) {
    const auto domain = created<Domain>(ibv_alloc_pd(context), device.name, "make a protection domain");
    const auto queue = created<CompletionQueue>(ibv_create_cq(context, 2, nullptr, nullptr, 0), device.name,
                                                "make a completion queue");
    ibv_qp_init_attr attributes{.send_cq = queue.get(), .recv_cq = queue.get(), .cap = {1, 1, 1, 1, 0}};
    if (context->device->transport_type == IBV_TRANSPORT_IB) {
        attributes.qp_type = IBV_QPT_UD;
        device.capabilities.ud =
            create_with_most_inline(domain.get(), attributes) != nullptr || errno == ENOMEM;
    }
    attributes.qp_type = IBV_QPT_RC;
    attributes.cap.max_inline_data = static_cast<std::uint32_t>(settings.max_inline);
    if (!create_with_most_inline(domain.get(), attributes)) {
        throw queue_pair_refusal(domain.get(), device.name, errno, page_size(),
                                 device.capabilities.max_queue_pairs);
    }
    device.capabilities.max_inline = attributes.cap.max_inline_data;
}

void read_device(ibv_context* context, Device& device, const Settings& settings,
                 const std::vector<HostInterface>& interfaces) {
    ibv_device_attr_ex extended{};
    if (const int error = ibv_query_device_ex(context, nullptr, &extended)) {
        throw resource_error(device.name, "query the device", error);
    }
    const ibv_device_attr& attributes = extended.orig_attr;
    const auto size = [](int value) { return static_cast<std::uint32_t>(std::max(value, 0)); };
    device.firmware = attributes.fw_ver;
    device.vendor = attributes.vendor_id;
    device.part = attributes.vendor_part_id;
    device.capabilities = {
        .srq = attributes.max_srq > 0,
        .atomics = attributes.atomic_cap != IBV_ATOMIC_NONE,
        .on_demand_paging = (extended.odp_caps.general_caps & IBV_ODP_SUPPORT) != 0,
        .max_queue_pairs = size(attributes.max_qp),
        .max_address_handles = size(attributes.max_ah),
        .max_queue_depth = size(attributes.max_qp_wr),
        .max_srq_depth = size(attributes.max_srq_wr),
        .max_cq_size = size(attributes.max_cqe),
        .max_regions = size(attributes.max_mr),
        .max_read_depth = size(std::min(attributes.max_qp_rd_atom, attributes.max_qp_init_rd_atom)),
    };
    const ibv_transport_type transport = context->device->transport_type;
    if ((transport != IBV_TRANSPORT_IB && transport != IBV_TRANSPORT_IWARP) ||
        device.capabilities.max_read_depth == 0) {
        device.problem = Problem{Problem::Kind::unsupported, device.name,
                                 "the device has no reliable connections with reads",
                                 "use an InfiniBand, RoCE or iWARP adapter, or set btl_ibring_fabric to ucx"};
        return;
    }
    try_queue_pairs(context, device, settings);
    for (unsigned number = 1; number <= attributes.phys_port_cnt; ++number) {
        device.ports.push_back(
            read_port(context, device.name, static_cast<std::uint8_t>(number), interfaces));
        judge(device.ports.back(), settings);
    }
}

} // namespace

std::vector<Device> survey(const Settings& settings) {
    // libibverbs complains on standard error, so it is only called for a device that it can open.
    std::vector<Device> devices = kernel_devices();
    const auto interfaces = devices.empty() ? std::vector<HostInterface>{} : host_interfaces();
    for (Device& device : devices) {
        device.profile = settings;
        if (device.problem) {
            continue;
        }
        const Context context = open_device(device.name);
        if (!context) {
            device.problem = open_problem(device, errno);
            continue;
        }
        try {
            read_device(context.get(), device, settings, interfaces);
        } catch (const Error& error) {
            device.ports.clear();
            device.problem = failure(error);
        }
    }
    return devices;
}

} // namespace ibring::verbs
