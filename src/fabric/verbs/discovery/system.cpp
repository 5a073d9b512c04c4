#include "fabric/verbs/discovery/system.hpp"

#include "common/os.hpp"
#include "common/owned.hpp"
#include "common/text.hpp"
#include "fabric/verbs/connect/socket_address.hpp"
#include "fabric/verbs/discovery/judgement.hpp"
#include "topology/topology.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>
#include <filesystem>

namespace ibring::verbs {
namespace {

namespace fs = std::filesystem;

constexpr const char* devices_folder = "/sys/class/infiniband";

std::vector<fs::path> entries(const fs::path& folder) {
    std::vector<fs::path> paths;
    std::error_code error;
    for (fs::directory_iterator entry(folder, error); !error && entry != fs::end(entry);
         entry.increment(error)) {
        paths.push_back(entry->path());
    }
    std::ranges::sort(paths);
    return paths;
}

std::optional<Problem> check_node(const std::string& device) {
    for (const fs::path& entry : entries("/sys/class/infiniband_verbs")) {
        if (first_line(entry / "ibdev") != device) {
            continue;
        }
        const std::string node = fs::path("/dev/infiniband") / entry.filename();
        if (access(node.c_str(), F_OK) != 0 && errno != EACCES) {
            return Problem{Problem::Kind::no_device_node, device,
                           fmt::format("the device node {} is missing", node),
                           "pass /dev/infiniband into the container, or have udev create it"};
        }
        if (faccessat(AT_FDCWD, node.c_str(), R_OK | W_OK, AT_EACCESS) != 0) {
            return Problem{Problem::Kind::no_permission, device,
                           fmt::format("this user has no permission to open {}", node),
                           "allow reading and writing it; rdma-core's udev rules give it mode 0666"};
        }
        return std::nullopt;
    }
    return Problem{Problem::Kind::no_device_node, device, "the kernel offers no device node for it",
                   "load the ib_uverbs module"};
}

std::string driver_of(const fs::path& device) {
    // Software devices have no driver link. They describe themselves.
    const std::string description = lower_case(first_line(device / "node_desc"));
    if (description == "rxe") {
        return "rxe";
    }
    if (description.starts_with("software iwarp")) {
        return "siw";
    }
    std::error_code error;
    return fs::read_symlink(device / "device/driver", error).filename();
}

std::optional<Subnet> subnet_of(const ifaddrs& entry) {
    const auto address = address_in(entry.ifa_addr);
    const auto mask = address_in(entry.ifa_netmask);
    if (!address || !mask) {
        return std::nullopt;
    }
    int prefix = is_ipv4(*address) ? ipv4_offset : 0;
    for (const std::uint8_t byte : std::span(*mask).subspan(prefix / 8)) {
        prefix += std::popcount(byte);
    }
    return Subnet{*address, static_cast<std::uint8_t>(prefix)};
}

HostInterface describe_interface(const std::string& name) {
    HostInterface described{{name}, if_nametoindex(name.c_str())};
    const std::string text = first_line(fs::path("/sys/class/net") / name / "address");
    for (const std::string_view digits : split(text, ':')) {
        std::from_chars(digits.data(), digits.data() + digits.size(),
                        described.hardware_address.emplace_back(), 16);
    }
    return described;
}

} // namespace

std::vector<HostInterface> host_interfaces() {
    std::vector<HostInterface> interfaces;
    ifaddrs* first = nullptr;
    if (getifaddrs(&first) != 0) {
        return interfaces;
    }
    const Owned<ifaddrs, freeifaddrs> owner(first);
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
        const std::string name(entry->ifa_name, std::strcspn(entry->ifa_name, ":")); // Without an alias.
        auto found =
            std::ranges::find(interfaces, name, [](const auto& known) { return known.interface.name; });
        HostInterface& host =
            found != interfaces.end() ? *found : interfaces.emplace_back(describe_interface(name));
        if (const auto subnet = subnet_of(*entry)) {
            host.interface.addresses.push_back(*subnet);
        }
    }
    return interfaces;
}

std::vector<Device> kernel_devices() {
    std::vector<Device> devices;
    Topology topology;
    for (const fs::path& path : entries(devices_folder)) {
        Device& device = devices.emplace_back(Device{path.filename(), driver_of(path)});
        device.numa_node = device_numa_node(path);
        device.distance = topology.distance_to(device.numa_node);
        device.problem = check_node(device.name);
    }
    return devices;
}

std::string parent_interface(const std::string& device) {
    return first_line(fs::path(devices_folder) / device / "parent");
}

std::uint32_t port_megabits(const std::string& device, unsigned port) {
    // "2.5 Gb/sec (1X SDR)". The kernel knows speeds that are newer than any table here.
    const std::string rate = first_line(fmt::format("{}/{}/ports/{}/rate", devices_folder, device, port));
    double gigabits = 0;
    std::from_chars(rate.data(), rate.data() + rate.size(), gigabits);
    return static_cast<std::uint32_t>(gigabits * 1000);
}

Gid host_address(const Discovery& discovery) {
    // In the devices' order, so that the host's ranks agree whichever rail each puts first.
    Port candidates;
    for (const Device& device : discovery.devices) {
        for (const Port& port : device.ports) {
            if (!port.problem && port.unused_because.empty()) {
                std::ranges::copy(port.interfaces, std::back_inserter(candidates.interfaces));
            }
        }
    }
    if (routable_addresses(candidates).empty()) {
        for (const HostInterface& host : host_interfaces()) {
            if (host.interface.name != "lo") {
                candidates.interfaces.push_back(host.interface);
            }
        }
    }
    const std::vector<Subnet> addresses = routable_addresses(candidates);
    return addresses.empty() ? loopback_address : addresses.front().address;
}

std::uint32_t host_identity() {
    const std::string boot = boot_id();
    return static_cast<std::uint32_t>(std::hash<std::string>{}(boot.empty() ? host_name() : boot));
}

} // namespace ibring::verbs
