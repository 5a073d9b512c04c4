#include "launcher/host_files.hpp"

#include <algorithm>
#include <fstream>

namespace model {
namespace {

namespace fs = std::filesystem;

void write(const fs::path& file, const std::string& line) {
    fs::create_directories(file.parent_path());
    std::ofstream(file) << line << '\n';
}

void write_device(const fs::path& root, const Ports& ports, unsigned host, unsigned index) {
    const Port& first = ports[port_id(host, index, 1)];
    const std::string node = "uverbs" + std::to_string(index);
    const fs::path device = root / "sys/class/infiniband" / device_name(index);
    fs::create_directories(root / "dev/infiniband");
    fs::create_symlink("/dev/null", root / "dev/infiniband" / node); // UCX wants a character device.
    write(root / "sys/class/infiniband_verbs" / node / "ibdev", device_name(index));
    write(device / "device/numa_node", std::to_string(first.numa));
    const char* usual_driver = first.promises_order() ? "mlx5_core" : "model";
    fs::create_symlink(first.driver[0] != '\0' ? first.driver.data() : usual_driver,
                       device / "device/driver");
    for (unsigned number = 1; number <= ports_per_device; ++number) {
        if (const Port& port = ports[port_id(host, index, number)]; port.present) {
            write(device / "ports" / std::to_string(number) / "rate", std::to_string(port.gbits) + " Gb/sec");
        }
    }
}

} // namespace

bool has_far_device(const Ports& ports) {
    return std::ranges::any_of(ports, [](const Port& port) { return port.present && port.numa != 0; });
}

void write_host_files(const fs::path& folder, const Ports& ports) {
    for (unsigned host = 0; host < max_hosts; ++host) {
        const fs::path root = folder / host_name(host);
        write(root / "proc/sys/kernel/random/boot_id",
              std::to_string(10'000'000 + host) + "-0000-4000-8000-000000000000");
        write(root / "sys/devices/system/node/online", has_far_device(ports) ? "0-1" : "0");
        for (unsigned device = 0; device < devices_per_host; ++device) {
            if (ports[port_id(host, device, 1)].present) {
                write_device(root, ports, host, device);
            }
        }
    }
}

} // namespace model
