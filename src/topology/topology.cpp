#include "topology/topology.hpp"

#include "common/os.hpp"
#include "common/owned.hpp"
#include "ibring/error.hpp"

#include <hwloc.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>
#include <optional>
#include <utility>

namespace ibring {
namespace {

namespace fs = std::filesystem;

using Bitmap = Owned<hwloc_bitmap_s, hwloc_bitmap_free>;

Bitmap empty_bitmap() {
    Bitmap bitmap(hwloc_bitmap_alloc());
    if (!bitmap) {
        throw std::bad_alloc();
    }
    return bitmap;
}

bool has_several_nodes() {
    return first_line("/sys/devices/system/node/online").find_first_of(",-") != std::string::npos;
}

/// The listed CPUs, or else those that this process may run on now.
Bitmap own_cpus(hwloc_topology_t machine, const std::string& list) {
    Bitmap cpus = empty_bitmap();
    const int failed = list.empty() ? hwloc_get_cpubind(machine, cpus.get(), HWLOC_CPUBIND_THREAD)
                                    : hwloc_bitmap_list_sscanf(cpus.get(), list.c_str());
    if (failed != 0) {
        hwloc_bitmap_fill(cpus.get());
    }
    hwloc_bitmap_and(cpus.get(), cpus.get(), hwloc_topology_get_topology_cpuset(machine));
    return cpus;
}

hwloc_obj_t next_node(hwloc_topology_t machine, hwloc_obj_t previous) {
    return hwloc_get_next_obj_by_type(machine, HWLOC_OBJ_NUMANODE, previous);
}

/// The firmware's least latency to `target` from a node of these CPUs, if it gives latencies.
std::optional<unsigned> latency(hwloc_topology_t machine, hwloc_const_cpuset_t cpus, hwloc_obj_t target) {
    unsigned count = 1;
    hwloc_distances_s* found = nullptr;
    if (hwloc_distances_get_by_type(machine, HWLOC_OBJ_NUMANODE, &count, &found,
                                    HWLOC_DISTANCES_KIND_MEANS_LATENCY, 0) != 0 ||
        count == 0) {
        return std::nullopt;
    }
    const auto release = [machine](hwloc_distances_s* matrix) { hwloc_distances_release(machine, matrix); };
    const std::unique_ptr<hwloc_distances_s, decltype(release)> matrix(found, release);

    std::optional<unsigned> least;
    for (hwloc_obj_t node = nullptr; (node = next_node(machine, node)) != nullptr;) {
        hwloc_uint64_t there = 0;
        hwloc_uint64_t back = 0;
        if (hwloc_bitmap_intersects(node->cpuset, cpus) != 0 &&
            hwloc_distances_obj_pair_values(matrix.get(), node, target, &there, &back) == 0) {
            least =
                std::min(static_cast<unsigned>(there), least.value_or(std::numeric_limits<unsigned>::max()));
        }
    }
    return least;
}

/// How far up the machine's tree one must go from `target` to meet these CPUs.
unsigned levels_apart(hwloc_const_cpuset_t cpus, hwloc_obj_t target) {
    unsigned levels = 0;
    for (; target->parent != nullptr && hwloc_bitmap_intersects(target->cpuset, cpus) == 0;
         target = target->parent) {
        ++levels;
    }
    return levels;
}

} // namespace

int device_numa_node(const std::string& sysfs_path) {
    const fs::path path = sysfs_path;
    std::error_code missing;
    fs::path device = fs::canonical(path / "device", missing);
    if (const std::string interface = first_line(path / "parent"); missing && !interface.empty()) {
        device = fs::canonical(path.parent_path().parent_path() / "net" / interface / "device", missing);
    }
    // Virtio and auxiliary devices have no node of their own, but the PCI function above them does.
    for (; device.has_relative_path(); device = device.parent_path()) {
        if (int node = no_node; std::ifstream(device / "numa_node") >> node) {
            return std::max(node, no_node);
        }
    }
    return no_node;
}

void Topology::Destroy::operator()(hwloc_topology* topology) const {
    hwloc_topology_destroy(topology);
}

Topology::Topology(const std::string& description, const std::string& cpus) : cpus_(cpus), loaded_(true) {
    hwloc_topology_t made = nullptr;
    if (hwloc_topology_init(&made) != 0) {
        throw std::bad_alloc();
    }
    machine_.reset(made);
    const int failed = description.starts_with('<')
                           ? hwloc_topology_set_xmlbuffer(made, description.c_str(),
                                                          static_cast<int>(description.size() + 1))
                           : hwloc_topology_set_synthetic(made, description.c_str());
    if (failed != 0 || hwloc_topology_load(made) != 0) {
        throw Error("", "hwloc does not understand the machine '" + description + "'",
                    "use its synthetic notation or XML");
    }
}

hwloc_topology* Topology::machine() {
    hwloc_topology_t made = nullptr;
    if (!std::exchange(loaded_, true) && has_several_nodes() && hwloc_topology_init(&made) == 0) {
        machine_.reset(made);
        // Caches and devices take most of the loading time. A device may be on a node that we may not use.
        hwloc_topology_set_all_types_filter(made, HWLOC_TYPE_FILTER_KEEP_NONE);
        hwloc_topology_set_type_filter(made, HWLOC_OBJ_PACKAGE, HWLOC_TYPE_FILTER_KEEP_ALL);
        hwloc_topology_set_type_filter(made, HWLOC_OBJ_GROUP, HWLOC_TYPE_FILTER_KEEP_STRUCTURE);
        hwloc_topology_set_flags(made, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
        // This component moves the thread to each CPU in turn, and tells us nothing that Linux does not.
        hwloc_topology_set_components(made, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
        if (hwloc_topology_load(made) != 0) {
            machine_.reset();
        }
    }
    return machine_.get();
}

unsigned Topology::distance_to(int node) {
    if (node < 0 || machine() == nullptr) {
        return 0;
    }
    hwloc_obj_t target = hwloc_get_numanode_obj_by_os_index(machine(), static_cast<unsigned>(node));
    const Bitmap cpus = own_cpus(machine(), cpus_);
    if (target == nullptr || hwloc_bitmap_intersects(target->cpuset, cpus.get()) != 0) {
        return 0;
    }
    return latency(machine(), cpus.get(), target).value_or(levels_apart(cpus.get(), target));
}

int Topology::local_node() {
    if (machine() == nullptr) {
        return no_node;
    }
    const Bitmap cpus = own_cpus(machine(), cpus_);
    // Ordinary memory comes before the other kinds that serve the same CPUs.
    for (hwloc_obj_t node = nullptr; (node = next_node(machine(), node)) != nullptr;) {
        if (hwloc_bitmap_intersects(cpus.get(), node->cpuset) != 0) {
            return hwloc_bitmap_isincluded(cpus.get(), node->cpuset) != 0 ? static_cast<int>(node->os_index)
                                                                          : no_node;
        }
    }
    return no_node;
}

void Topology::bind(void* base, std::size_t length, int node) {
    // hwloc pretends to bind on a machine that is not this one.
    if (node < 0 || machine() == nullptr || hwloc_topology_is_thissystem(machine()) == 0) {
        return;
    }
    const Bitmap nodes = empty_bitmap();
    hwloc_bitmap_only(nodes.get(), static_cast<unsigned>(node));
    // Not strict: a full node gives way to the next one, not to the out-of-memory killer.
    hwloc_set_area_membind(machine(), base, length, nodes.get(), HWLOC_MEMBIND_BIND, HWLOC_MEMBIND_BYNODESET);
}

} // namespace ibring
