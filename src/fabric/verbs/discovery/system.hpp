// What the kernel says about RDMA devices and network interfaces, without libibverbs.
#pragma once

#include "fabric/verbs/discovery/discovery.hpp"

namespace ibring::verbs {

struct HostInterface {
    Interface interface;
    unsigned index = 0;
    std::vector<std::uint8_t> hardware_address;
};

std::vector<HostInterface> host_interfaces();

/// The kernel's devices by name, with their drivers, their places, and any problem with their nodes.
std::vector<Device> kernel_devices();

/// The interface that a software device was put on, or nothing.
std::string parent_interface(const std::string& device);

/// A port's speed, or 0.
std::uint32_t port_megabits(const std::string& device, unsigned port);

/// An IP address at which other hosts are likely to reach this one: a rail's, if one has any.
Gid host_address(const Discovery& discovery);

/// Equal for processes under one running kernel.
std::uint32_t host_identity();

} // namespace ibring::verbs
