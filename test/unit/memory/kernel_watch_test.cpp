// What the kernel's watch notices.
#include "../ucx/forbid_call.hpp"
#include "kernel_rig.hpp"
#include "memory/watch/kernel_watch.hpp"

#include <dlfcn.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <cstring>
#include <fstream>
#include <thread>

namespace ibring {
namespace {

using page_changes::Bytes;
using page_changes::Island;
using page_changes::Kind;

std::size_t watched_mappings() {
    std::ifstream smaps("/proc/self/smaps");
    std::size_t count = 0;
    for (std::string line; std::getline(smaps, line);) {
        count += line.starts_with("VmFlags:") && line.find(" uw") != std::string::npos ? 1 : 0;
    }
    return count;
}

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

TEST_F(Kernel, NoticesAGuardThatCameAndWent) {
    constexpr int install = 102;
    constexpr int remove = 103;
    using Advise = int (*)(void*, std::size_t, int);
    const Island island(4 * page);
    if (madvise(island.data(), page, remove) != 0) {
        GTEST_SKIP() << "guard regions need Linux 6.13";
    }
    const auto expect_noticed = [&](const char* name, Advise advise) {
        std::memset(island.data(), 1, 4 * page);
        const std::uint32_t old_key = key(island.bytes());
        ASSERT_EQ(key(island.bytes()), old_key);
        ASSERT_EQ(advise(island.data() + page, page, install), 0);
        ASSERT_EQ(advise(island.data() + page, page, remove), 0);
        ASSERT_EQ(island.data()[page], std::byte{0});
        EXPECT_GT(key(island.bytes()), old_key) << name;
    };
    expect_noticed("madvise",
                   [](void* base, std::size_t length, int advice) { return madvise(base, length, advice); });
    expect_noticed("posix_madvise", [](void* base, std::size_t length, int advice) {
        return posix_madvise(base, length, advice);
    });
    expect_noticed("syscall", [](void* base, std::size_t length, int advice) {
        return static_cast<int>(syscall(SYS_madvise, base, length, advice));
    });
    // The first call is made before the watch can have met the library, and the second after.
    const Advise from_late_library = [](void* base, std::size_t length, int advice) {
        return reinterpret_cast<Advise>(dlsym(dlopen(LATE_LIBRARY, RTLD_NOW), "advise"))(base, length,
                                                                                         advice);
    };
    expect_noticed("a library that has just been loaded", from_late_library);
    expect_noticed("a library that was loaded late", from_late_library);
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
    EXPECT_GT(watched_mappings(), 0);
    rig.reset();
    EXPECT_EQ(watched_mappings(), 0);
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
    EXPECT_FALSE(KernelWatch().watch(AddressRange::of(island.data(), page)));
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
        EXPECT_EQ(choose_page_watch({}).watch, nullptr);
        const WatchStatus status = page_watch_status({});
        EXPECT_EQ(status.mode, WatchMode::none);
        EXPECT_NE(status.remedy.find("btl_ibring_cache=hooks"), std::string::npos);
        EXPECT_NE(choose_page_watch({.cache = CacheMode::hooks}).watch, nullptr);
    }).join();
    EXPECT_EQ(choose_page_watch({.cache = CacheMode::off}).watch, nullptr);
}

} // namespace
} // namespace ibring
