// Where this process and its devices are among the machine's NUMA nodes.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

struct hwloc_topology;

namespace ibring {

/// Nodes have the kernel's numbers. This one means "unknown" or "no preference".
inline constexpr int no_node = -1;

/// The node of the device at a sysfs path such as /sys/class/infiniband/mlx5_0 or /sys/class/net/eth0.
/// A software RDMA device is where its network interface is.
[[nodiscard]] int device_numa_node(const std::string& sysfs_path);

/// Costs nothing until asked, and never loads hwloc on a machine with one node. Not thread-safe.
class Topology {
public:
    /// This machine, seen from the CPUs that this process is bound to.
    Topology() = default;
    /// A machine in hwloc's synthetic notation or XML, seen from a list of CPUs such as "0-3". Throws Error.
    Topology(const std::string& description, const std::string& cpus);

    /// A rank for sorting devices: 0 for a node that has some of this process's CPUs, and more for one
    /// farther away. An unknown node counts as 0, since nothing says that it is far.
    [[nodiscard]] unsigned distance_to(int node);

    /// The nearest node if it serves all of this process's CPUs, else `no_node`.
    [[nodiscard]] int local_node();

    /// Asks for these untouched pages to come from `node`, where that can be arranged.
    void bind(void* base, std::size_t length, int node);

private:
    struct Destroy {
        void operator()(hwloc_topology* topology) const;
    };

    /// Null when there is nothing to choose between.
    hwloc_topology* machine();

    std::unique_ptr<hwloc_topology, Destroy> machine_;
    std::string cpus_;
    bool loaded_ = false;
};

} // namespace ibring
