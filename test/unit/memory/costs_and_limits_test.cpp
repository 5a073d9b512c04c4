#include "rig.hpp"

#include <filesystem>
#include <fstream>

namespace ibring {
namespace {

TEST(CostEstimate, FindsTheLineUnderSlowCalls) {
    const LinearCost device{40'000, 0.2};
    CostEstimate estimate({16'000, 0.06});
    for (const double delay : {3e6, 0.0, 5e4}) {
        for (const std::size_t length : {4 * kib, 100 * kib, 512 * kib, 8 * mib}) {
            estimate.add(length, device.ns(length) + delay);
        }
    }
    EXPECT_NEAR(estimate.cost().fixed_ns, device.fixed_ns, 1);
    EXPECT_NEAR(estimate.cost().ns_per_byte, device.ns_per_byte, 1e-6);
}

TEST(CostEstimate, KeepsTheAssumedSlopeAgainstOneSlowCall) {
    CostEstimate estimate({16'000, 0.06});
    estimate.add(64 * kib, 9'000);
    estimate.add(mib, 1e7);
    EXPECT_EQ(estimate.cost().ns_per_byte, 0.06);
    EXPECT_NEAR(estimate.cost().ns(64 * kib), 9'000, 1);
}

TEST(CostEstimate, IsFedByRegistrationsOnEveryDevice) {
    static std::chrono::steady_clock::time_point now;
    FakeRegistrar registrar;
    registrar.devices = 2;
    Counters counters;
    PinnedMemory memory(registrar, {}, counters, {}, mib, nullptr,
                        [] { return now += std::chrono::microseconds(5); });
    memory.allocate(page_size(), Access::all, 0);
    EXPECT_NEAR(memory.registration_cost().ns(page_size()), 10'000, 1);
    EXPECT_NEAR(memory.deregistration_cost().ns(page_size()), 10'000, 1);
}

class Cgroups : public testing::Test {
protected:
    void TearDown() override { std::filesystem::remove_all(root); }

    void write(const std::string& file, const std::string& text) {
        std::filesystem::create_directories((root / file).parent_path());
        std::ofstream(root / file) << text << '\n';
    }

    std::filesystem::path root = testing::TempDir() + "cgroups-" + std::to_string(getpid());
};

TEST_F(Cgroups, TakesTheLeastLimitAboveATask) {
    write("mountinfo",
          "30 23 0:26 / " + (root / "fs").string() + " rw shared:4 - cgroup2 cgroup2 rw,nsdelegate");
    write("cgroup", "0::/slurm/job_7/task_0");
    write("fs/slurm/job_7/task_0/memory.max", "max");
    EXPECT_EQ(cgroup_memory_limit(root), std::nullopt);
    write("fs/slurm/memory.max", "8000000");
    write("fs/slurm/job_7/memory.max", "3000000");
    write("fs/slurm/job_8/memory.max", "1000000");
    EXPECT_EQ(cgroup_memory_limit(root), 3'000'000);
}

TEST_F(Cgroups, ReadsVersionOneInAContainer) {
    write("mountinfo", "40 36 0:36 /docker/a " + (root / "fs").string() + " rw - cgroup cgroup rw,memory");
    write("cgroup", "5:cpu,cpuacct:/other\n4:memory:/docker/a/job\n0::/");
    write("fs/memory.limit_in_bytes", "9223372036854771712");
    write("fs/job/memory.limit_in_bytes", "2000000");
    EXPECT_EQ(cgroup_memory_limit(root), 2'000'000);
}

} // namespace
} // namespace ibring
