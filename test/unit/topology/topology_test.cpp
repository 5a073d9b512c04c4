#include "ibring/error.hpp"
#include "topology/topology.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

namespace ibring {
namespace {

namespace fs = std::filesystem;

const std::string two_packages = "pack:2 group:2 numa:1 pu:4";

TEST(Topology, RanksOwnNodeThenOwnPackageThenTheRest) {
    Topology machine(two_packages, "9");
    EXPECT_EQ(machine.local_node(), 2);
    EXPECT_EQ(machine.distance_to(2), 0);
    EXPECT_GT(machine.distance_to(3), 0);
    EXPECT_GT(machine.distance_to(0), machine.distance_to(3));
    EXPECT_EQ(machine.distance_to(0), machine.distance_to(1));
}

TEST(Topology, AnUnboundProcessHasNoPreference) {
    Topology machine(two_packages, "0-15");
    EXPECT_EQ(machine.local_node(), no_node);
    EXPECT_EQ(machine.distance_to(0), machine.distance_to(3));
}

TEST(Topology, UsesTheKernelsNodeNumbers) {
    Topology machine("pack:2 [numa(indexes=8,0)] pu:2", "0");
    EXPECT_EQ(machine.local_node(), 8);
    EXPECT_GT(machine.distance_to(0), machine.distance_to(8));
    EXPECT_EQ(machine.distance_to(5), 0);
    EXPECT_EQ(machine.distance_to(no_node), 0);
}

TEST(Topology, PrefersTheFirmwaresLatenciesToTheTree) {
    std::string packages;
    for (int i = 0; i < 3; ++i) {
        packages += fmt::format(
            R"(<object type="Package" os_index="{0}" {1}><object type="NUMANode" os_index="{0}" {1}/>)"
            R"(<object type="PU" os_index="{0}" {1}/></object>)",
            i,
            fmt::format(R"(cpuset="0x{0}" complete_cpuset="0x{0}" nodeset="0x{0}" complete_nodeset="0x{0}")",
                        1 << i));
    }
    Topology machine(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
        R"(<topology version="2.0"><object type="Machine" cpuset="0x7" complete_cpuset="0x7" nodeset="0x7" )"
        R"(complete_nodeset="0x7">)" +
            packages +
            R"(</object><distances2 type="NUMANode" nbobjs="3" kind="5" indexing="os"><indexes length="6">0 1 2 </indexes>)"
            R"(<u64values length="27">10 32 16 32 10 32 16 32 10 </u64values></distances2></topology>)",
        "0");
    EXPECT_EQ(machine.distance_to(0), 0);
    EXPECT_EQ(machine.distance_to(1), 32);
    EXPECT_EQ(machine.distance_to(2), 16);
}

TEST(Topology, RejectsNonsense) {
    EXPECT_THROW(Topology("pack:many", "0"), Error);
}

TEST(DeviceNode, FollowsSysfsToThePciFunction) {
    const fs::path sys = fs::path(testing::TempDir()) / fmt::format("ibring-sysfs-{}", getpid());
    for (const char* folder : {"devices/near/virtio0", "devices/nowhere", "class/net/eth0",
                               "class/net/dummy0", "class/infiniband/mlx5_0", "class/infiniband/mlx5_1",
                               "class/infiniband/rxe0", "class/infiniband/rxe1"}) {
        fs::create_directories(sys / folder);
    }
    const fs::path rdma = sys / "class/infiniband";
    std::ofstream(sys / "devices/near/numa_node") << "3\n";
    std::ofstream(sys / "devices/nowhere/numa_node") << "-1\n";
    std::ofstream(rdma / "rxe0/parent") << "eth0\n";
    std::ofstream(rdma / "rxe1/parent") << "dummy0\n";
    fs::create_symlink(sys / "devices/near", rdma / "mlx5_0/device");
    fs::create_symlink(sys / "devices/nowhere", rdma / "mlx5_1/device");
    fs::create_symlink(sys / "devices/near/virtio0", sys / "class/net/eth0/device");

    EXPECT_EQ(device_numa_node(rdma / "mlx5_0"), 3);
    EXPECT_EQ(device_numa_node(rdma / "mlx5_1"), no_node);
    EXPECT_EQ(device_numa_node(rdma / "rxe0"), 3);
    EXPECT_EQ(device_numa_node(rdma / "rxe1"), no_node);
    EXPECT_EQ(device_numa_node(rdma / "absent"), no_node);
    fs::remove_all(sys);
}

} // namespace
} // namespace ibring
