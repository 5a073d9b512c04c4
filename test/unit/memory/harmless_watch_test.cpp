// What the watch costs the program, counted in system calls and in bytes of /proc/self/maps.
#include "kernel_rig.hpp"

#include <gmock/gmock.h>

#include <sys/mman.h>
#include <sys/syscall.h>

#include <atomic>
#include <cstring>

namespace {

/// How this program's own `ioctl` and `pread` behave, and what they have seen.
struct Calls {
    bool answers_queries = true;   ///< False, as before Linux 6.11.
    bool forgets_changing = false; ///< True, as before Linux 5.15.
    int changes_admitted = 0;
    std::atomic<std::size_t> ioctls = 0;
    std::atomic<std::size_t> bytes_read = 0;
} calls;

} // namespace

extern "C" int ioctl(int descriptor, unsigned long request, void* argument) {
    ++calls.ioctls;
    if (!calls.answers_queries && (request & 0xffff) == ('f' << 8 | 17)) {
        errno = ENOTTY;
        return -1;
    }
    const long result = syscall(SYS_ioctl, descriptor, request, argument);
    if (calls.forgets_changing && result != 0 && errno == EAGAIN && ++calls.changes_admitted > 1) {
        errno = ENOENT;
    }
    return static_cast<int>(result);
}

extern "C" ssize_t pread(int descriptor, void* buffer, size_t length, off_t offset) { // NOLINT(readability-*)
    const long got = syscall(SYS_pread64, descriptor, buffer, length, offset);
    calls.bytes_read += static_cast<std::size_t>(std::max(got, 0L));
    return got;
}

namespace ibring {
namespace {

using page_changes::Bytes;
using page_changes::Island;

/// The parameter says whether the kernel answers PROCMAP_QUERY, if it can.
class KernelHarm : public Kernel, public testing::WithParamInterface<bool> {
protected:
    void SetUp() override {
        calls.answers_queries = GetParam();
        Kernel::SetUp();
        calls.ioctls = 0;
        calls.bytes_read = 0;
    }
    void TearDown() override { calls.answers_queries = true; }

    /// As a transfer does: registers and caches what has been seen before.
    Sighting::Kind use(Bytes bytes) {
        const Sighting::Kind kind = sight(bytes).kind;
        if (kind == Sighting::Kind::seen || kind == Sighting::Kind::cached) {
            key(bytes);
        }
        return kind;
    }
};

/// Many mappings, all below `top`, so that the kernel lists them first.
struct Crowd {
    static constexpr std::size_t stripes = 2000;
    Island island{stripes * page + 64 * kib};
    Bytes top = island.bytes().last(64 * kib);

    Crowd() {
        for (std::size_t i = 1; i < stripes; i += 2) {
            mprotect(island.data() + i * page, page, PROT_NONE);
        }
    }
};

TEST_P(KernelHarm, AHitMakesOneSystemCall) {
    const Island island(64 * kib);
    EXPECT_EQ(use(island.bytes()), Sighting::Kind::fresh);
    EXPECT_EQ(calls.ioctls + calls.bytes_read, 0);
    EXPECT_EQ(use(island.bytes()), Sighting::Kind::seen);
    calls.ioctls = 0;
    calls.bytes_read = 0;
    EXPECT_EQ(use(island.bytes()), Sighting::Kind::cached);
    EXPECT_EQ(calls.ioctls + calls.bytes_read, 1);
}

TEST_P(KernelHarm, SharedMemoryIsSeldomLookedUp) {
    const Crowd crowd;
    ASSERT_NE(
        mmap(crowd.top.data(), crowd.top.size(), PROT_READ, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
        MAP_FAILED);
    use(crowd.top);
    for (int i = 0; i < 5000; ++i) {
        ASSERT_EQ(use(crowd.top), Sighting::Kind::uncacheable);
    }
    EXPECT_LT(calls.ioctls, 100);
    // Once the first allowance is spent, a message pays for a few lines, and not for the whole list.
    calls.bytes_read = 0;
    for (int i = 0; i < 5000; ++i) {
        use(crowd.top);
    }
    EXPECT_LT(calls.bytes_read / 5000, 200);
}

TEST_P(KernelHarm, AGrowingHeapOfBuffersUsedOnceIsNeverWatched) {
    const Island heap(2000 * 8 * page);
    for (std::size_t offset = 0; offset < heap.bytes().size(); offset += 8 * page) {
        ASSERT_EQ(use(heap.bytes().subspan(offset, 5 * page)), Sighting::Kind::fresh);
    }
    EXPECT_EQ(calls.ioctls + calls.bytes_read, 0);
}

TEST_P(KernelHarm, AGrowingHeapOfReusedBuffersIsNotQuadratic) {
    constexpr std::size_t steps = 1500;
    const Island heap(steps * 2 * page);
    for (std::size_t step = 0; step < steps; ++step) {
        if (step == steps / 2) {
            calls.ioctls = 0;
            calls.bytes_read = 0;
        }
        const Bytes buffer = heap.bytes().subspan(step * 2 * page, page);
        // A mapping of its own, as each growth of a watched heap is.
        mprotect(buffer.data() + page, page, PROT_NONE);
        page_changes::map_over(buffer);
        use(buffer);
        use(buffer);
    }
    EXPECT_LT(calls.ioctls / (steps / 2), 20);
    EXPECT_LT(calls.bytes_read / (steps / 2), 400);
}

TEST_P(KernelHarm, AnAddressWhosePagesKeepChangingIsSeldomRegistered) {
    const Island island(64 * kib);
    for (int i = 0; i < 640; ++i) {
        page_changes::map_over(island.bytes());
        use(island.bytes());
    }
    EXPECT_LE(rig->counters.registrations, 1);
    EXPECT_LT(calls.ioctls, 300);
    int uses = 0;
    while (use(island.bytes()) != Sighting::Kind::cached) {
        ASSERT_LT(++uses, 70) << "the pages have stopped changing";
    }
}

TEST_P(KernelHarm, MremapWorksAfterASliceWasLockedOrProtected) {
    using Change = int (*)(void*, std::size_t);
    const Change lock = [](void* base, std::size_t length) {
        return static_cast<int>(syscall(SYS_mlock, base, length));
    };
    const Change unlock = [](void* base, std::size_t length) {
        return static_cast<int>(syscall(SYS_munlock, base, length));
    };
    const Change protect = [](void* base, std::size_t length) { return mprotect(base, length, PROT_READ); };
    const Change unprotect = [](void* base, std::size_t length) {
        return mprotect(base, length, PROT_READ | PROT_WRITE);
    };
    for (const auto& [change, undo] : {std::pair(lock, unlock), std::pair(protect, unprotect)}) {
        // The buffer lies in the changed slice, before it, or after it.
        for (const std::size_t first_page : {4, 0, 12}) {
            const Island block(16 * page);
            const Island target(32 * page);
            std::memset(block.data(), 1, 16 * page);
            ASSERT_EQ(change(block.data() + 4 * page, 2 * page), 0);
            ASSERT_NE(key(block.bytes().subspan(first_page * page, 2 * page)), 0);
            ASSERT_EQ(undo(block.data() + 4 * page, 2 * page), 0);
            EXPECT_EQ(
                mremap(block.data(), 16 * page, 32 * page, MREMAP_MAYMOVE | MREMAP_FIXED, target.data()),
                target.data());
        }
    }
}

INSTANTIATE_TEST_SUITE_P(Kernel, KernelHarm, testing::Bool());

TEST_F(Kernel, IsRefusedIfOneEventHidesTheNext) {
    calls.forgets_changing = true;
    const WatchStatus status = page_watch_status({});
    calls.forgets_changing = false;
    EXPECT_EQ(status.mode, WatchMode::none);
    EXPECT_THAT(status.remedy, testing::HasSubstr("Linux 5.15"));
}

} // namespace
} // namespace ibring
