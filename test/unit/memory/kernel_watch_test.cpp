// The real userfaultfd. These tests also run in the guest, where they may not skip.
#include "../ucx/forbid_call.hpp"
#include "memory/watch/kernel_watch.hpp"
#include "page_changes.hpp"
#include "rig.hpp"

#include <poll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <cstring>
#include <deque>
#include <fstream>
#include <thread>

namespace ibring {
namespace {

using page_changes::Bytes;
using page_changes::Island;
using page_changes::Kind;

const std::size_t page = page_size();

std::size_t watched_mappings() {
    std::ifstream smaps("/proc/self/smaps");
    std::size_t count = 0;
    for (std::string line; std::getline(smaps, line);) {
        count += line.starts_with("VmFlags:") && line.find(" uw") != std::string::npos ? 1 : 0;
    }
    return count;
}

class Kernel : public testing::Test {
protected:
    void SetUp() override {
        const WatchStatus status = page_watch_status({});
        if (status.mode != WatchMode::userfaultfd) {
            GTEST_SKIP() << status.reason;
        }
        start({});
    }

    void start(const Settings& settings) {
        rig.reset();
        rig.emplace(64 * mib, settings, make_page_watch(settings, {}));
    }

    std::uint32_t key(Bytes bytes) { return rig->key(bytes.data(), bytes.size()); }

    std::optional<Rig> rig;
};

TEST_F(Kernel, NoticesEveryWayOfChangingPages) {
    for (const page_changes::Way& way : page_changes::ways()) {
        SCOPED_TRACE(way.name);
        std::uint32_t old_key = 0;
        const auto before = [&](Bytes bytes) {
            std::memset(bytes.data(), 1, bytes.size());
            old_key = key(bytes);
            EXPECT_EQ(old_key == 0, way.kind == Kind::uncached);
            EXPECT_EQ(key(bytes), old_key);
        };
        const auto after = [&](Bytes bytes) {
            const std::uint32_t new_key = key(bytes);
            EXPECT_TRUE(new_key == 0 || new_key > old_key);
            EXPECT_EQ(key(bytes), new_key);
        };
        way.run({8 * page, before, after});
    }
}

TEST_F(Kernel, KeepsAnEntryWhileItsNeighboursChange) {
    const Island island(8 * page);
    const Bytes kept = island.bytes().subspan(2 * page, 2 * page);
    const Bytes other = island.bytes().last(2 * page);
    const std::uint32_t first = key(kept);
    page_changes::map_over(other);
    EXPECT_NE(key(other), 0);
    madvise(island.data(), page, MADV_DONTNEED);
    EXPECT_EQ(key(kept), first);
}

TEST_F(Kernel, CachesABufferThatSpansMappingsOnlyIfAllAreAnonymous) {
    const Island island(4 * page);
    mprotect(island.data() + page, page, PROT_READ);
    EXPECT_EQ(key(island.bytes()), 1);
    EXPECT_EQ(key(island.bytes()), 1);
    ASSERT_NE(mmap(island.data() + 3 * page, page, PROT_READ, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
              MAP_FAILED);
    EXPECT_EQ(key(island.bytes()), 0);
}

// The kernel frees the address first, and tells us afterwards.
TEST_F(Kernel, NoticesAnAddressReusedBeforeMunmapReturns) {
    for (int round = 0; round < 200; ++round) {
        const Island island(4 * page);
        const std::uint32_t old_key = key(island.bytes());
        const std::jthread unmapper([&] { munmap(island.data(), 4 * page); });
        while (mmap(island.data(), 4 * page, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == MAP_FAILED) {
            std::this_thread::sleep_for(std::chrono::microseconds(1));
        }
        const std::uint32_t new_key = key(island.bytes());
        ASSERT_TRUE(new_key == 0 || new_key > old_key);
    }
}

TEST_F(Kernel, NoticesAChangeAmongOtherThreadsEvents) {
    const Island noisy(page);
    const Island island(page);
    key(noisy.bytes());
    const std::jthread noise([&](const std::stop_token& stop) {
        for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::microseconds(20))) {
            madvise(noisy.data(), page, MADV_DONTNEED);
        }
    });
    for (std::uint32_t last = 0; last < 300;) {
        const std::uint32_t next = key(island.bytes());
        ASSERT_TRUE(next == 0 || next > last);
        last = std::max(last, next);
        madvise(island.data(), page, MADV_DONTNEED);
    }
}

TEST_F(Kernel, RecoversFromMoreEventsThanTheQueueHolds) {
    const Island noisy(page);
    const Island island(page);
    key(noisy.bytes());
    const std::uint32_t old_key = key(island.bytes());
    for (std::size_t i = 0; i < ChangeQueue::capacity; ++i) {
        madvise(noisy.data(), page, MADV_DONTNEED);
    }
    madvise(island.data(), page, MADV_DONTNEED);
    EXPECT_EQ(key(island.bytes()), old_key + 1);
    EXPECT_EQ(key(island.bytes()), old_key + 1);
}

TEST_F(Kernel, WakesASleeperOnlyWhenArmed) {
    const auto readable = [&](int milliseconds) {
        pollfd wait{rig->memory.wake_descriptor(), POLLIN, 0};
        return poll(&wait, 1, milliseconds) == 1;
    };
    const Island island(page);
    key(island.bytes());
    madvise(island.data(), page, MADV_DONTNEED);
    key(island.bytes());
    EXPECT_FALSE(readable(0));

    rig->memory.arm();
    EXPECT_FALSE(readable(0));
    std::jthread sleeper([&] {
        ASSERT_TRUE(readable(60'000));
        rig->memory.arm();
        EXPECT_TRUE(readable(0)) << "the change is still waiting";
        rig->memory.collect();
    });
    munmap(island.data(), page);
    sleeper.join();
    EXPECT_EQ(rig->counters.pinned_bytes, 0);
    rig->memory.arm();
    EXPECT_FALSE(readable(0));
}

TEST_F(Kernel, LeavesFaultsSystemCallsAndMremapAlone) {
    const Island island(8 * page);
    const Island target(16 * page);
    ASSERT_NE(key(island.bytes().subspan(page, page)), 0);
    island.data()[0] = std::byte{1};
    EXPECT_EQ(getentropy(island.data() + page, 256), 0);
    EXPECT_EQ(mremap(island.data(), 8 * page, 16 * page, MREMAP_MAYMOVE | MREMAP_FIXED, target.data()),
              target.data());
    EXPECT_EQ(watched_mappings(), 1);
    rig.reset();
    EXPECT_EQ(watched_mappings(), 0);
}

TEST_F(Kernel, WatchesABoundedNumberOfMappings) {
    start({.cache_entries = 4});
    std::deque<Island> islands;
    for (int i = 0; i < 200; ++i) {
        ASSERT_NE(key(islands.emplace_back(page).bytes()), 0);
    }
    EXPECT_EQ(watched_mappings(), 64);
}

TEST_F(Kernel, StopsBeforeTheProcessRunsOutOfMappings) {
    std::size_t allowed = 0;
    std::ifstream("/proc/sys/vm/max_map_count") >> allowed;
    if (allowed > 65530) {
        GTEST_SKIP() << "vm.max_map_count is too high to approach";
    }
    const Island stripes(allowed / 3 * page);
    for (std::size_t i = 1; i < allowed / 3; i += 2) {
        mprotect(stripes.data() + i * page, page, PROT_NONE);
    }
    const Bytes first = stripes.bytes().first(page);
    for (int adoptions = 0; key(first) != 0; ++adoptions) {
        ASSERT_LT(adoptions, 3000);
        page_changes::map_over(first);
    }
}

TEST_F(Kernel, LeavesAnotherWatchersMappingsAlone) {
    const Island island(page);
    ASSERT_EQ(key(island.bytes()), 1);
    EXPECT_FALSE(KernelWatch(8).watch(AddressRange::of(island.data(), page)));
    EXPECT_EQ(key(island.bytes()), 1);
}

TEST_F(Kernel, NeitherParentNorChildWaitsForTheOther) {
    const Island island(page);
    island.data()[0] = std::byte{42};
    ASSERT_EQ(key(island.bytes()), 1);
    const pid_t child = fork();
    if (child == 0) {
        const auto value = static_cast<int>(island.data()[0]);
        page_changes::map_over(island.bytes());
        raise(SIGSTOP); // With the parent's descriptor still open.
        rig.reset();
        _exit(value);
    }
    int status = 0;
    waitpid(child, &status, WUNTRACED);
    EXPECT_EQ(key(island.bytes()), 1);
    rig.reset();
    page_changes::map_over(island.bytes());
    kill(child, SIGCONT);
    waitpid(child, &status, 0);
    EXPECT_EQ(WEXITSTATUS(status), 42);
}

// A filter on this one thread refuses the call, as a container's does.
TEST(WatchChoice, CachesNothingWhereTheKernelRefuses) {
    std::thread([] {
        ASSERT_TRUE(forbid_call(SYS_userfaultfd));
        EXPECT_EQ(make_page_watch({}, {}), nullptr);
        const WatchStatus status = page_watch_status({});
        EXPECT_EQ(status.mode, WatchMode::none);
        EXPECT_NE(status.remedy.find("btl_ibring_cache=hooks"), std::string::npos);
        EXPECT_NE(make_page_watch({.cache = CacheMode::hooks}, {}), nullptr);
    }).join();
    EXPECT_EQ(make_page_watch({.cache = CacheMode::off}, {}), nullptr);
}

} // namespace
} // namespace ibring
