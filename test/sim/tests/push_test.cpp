// The start of a lone source, which its owner sends unasked.
#include "sim/cluster/job.hpp"

#include <gtest/gtest.h>

namespace ibring::sim {
namespace {

/// A buffer that rank 1 offers to rank 0, and announces.
struct Source {
    Source(Job& its_job, std::span<std::byte> its_bytes) : job(its_job), bytes(its_bytes) {
        region = job[1].engine().offer(bytes.data(), bytes.size(), RegionUse::source, &job[1].peer(0));
        handle = region->handle;
        job.send(1, 0);
    }

    void expect_read(std::size_t length) {
        const auto sink = job.buffer(length, {});
        ASSERT_EQ(job.wait(job.start(0, 1, Transfer::Direction::get, sink, handle)), Status::ok);
        EXPECT_TRUE(same_bytes(sink, bytes.first(length)));
    }
    void withdraw() { job[1].engine().withdraw(region); }

    Job& job;
    std::span<std::byte> bytes;
    Region* region;
    Handle handle;
};

class Push : public testing::Test {
protected:
    Push() { job.warm_up(1, 0, true); }

    std::span<std::byte> noisy(std::size_t length) {
        const auto bytes = job.buffer(length, {});
        for (std::size_t offset = 0; offset < length; offset += small_page) {
            std::ranges::copy(noise(std::min(small_page, length - offset), ++pages), &bytes[offset]);
        }
        return bytes;
    }
    [[nodiscard]] std::uint64_t chunks_asked_for() { return job[0].counters.copied_chunks; }

    Job job{2};
    std::uint64_t pages = 0;
};

TEST_F(Push, ServesAGetThatBeginsBeforeDuringOrAfterIt) {
    for (const Time delay : {Time{}, Time{4us}, Time{1ms}}) {
        Source source(job, noisy(60 * kib));
        job.cluster.run_for(delay);
        source.expect_read(60 * kib);
        source.withdraw();
    }
    EXPECT_EQ(job[1].counters.pushes, 3);
    EXPECT_EQ(chunks_asked_for(), 0);
}

TEST_F(Push, OfACachedSourceLeavesTheRestToBeRead) {
    const auto bytes = noisy(200 * kib);
    std::uint64_t read_before = 0;
    for (int use = 0; use < 4; ++use) {
        read_before = job[0].counters.rail0_bytes;
        Source source(job, bytes);
        source.expect_read(bytes.size());
        source.withdraw();
    }
    EXPECT_EQ(job[0].counters.rail0_bytes - read_before, 184 * kib);
}

TEST_F(Push, IsLeftOutBesideAnotherSource) {
    Source first(job, noisy(40 * kib));
    Source second(job, noisy(40 * kib));
    second.expect_read(40 * kib);
    first.expect_read(40 * kib);
    EXPECT_EQ(job[1].counters.pushes, 1);
}

TEST_F(Push, IsIgnoredByAGetThatWantsLess) {
    Source source(job, noisy(60 * kib));
    source.expect_read(100);
    source.withdraw();
    Source(job, noisy(60 * kib)).expect_read(60 * kib);
}

TEST_F(Push, ThatIsWithdrawnHarmsNoLaterOne) {
    job[0].stop(1ms);
    for (int round = 0; round < 4; ++round) { // More than the window holds, so one is cut short.
        Source(job, noisy(64 * kib)).withdraw();
    }
    job.cluster.run_for(5ms);
    Source(job, noisy(60 * kib)).expect_read(60 * kib);
    EXPECT_TRUE(job[0].warnings.empty());
}

TEST(PushOfAReusedSource, IsWholeOnlyWhereTheWireIsSlowerThanCopying) {
    for (const std::uint32_t megabits : {50'000, 100'000}) {
        ProcessSpec spec;
        spec.ports = {{.megabits = megabits}};
        Job job(2, spec);
        job.warm_up(1, 0, true);
        const auto bytes = job.buffer(64 * kib, std::byte{7});
        for (int use = 0; use < 6; ++use) {
            Source source(job, bytes);
            source.expect_read(bytes.size());
            source.withdraw();
        }
        EXPECT_EQ(job[1].counters.cache_hits > 0, megabits == 100'000);
        EXPECT_EQ(job[0].counters.rail0_bytes > 0, megabits == 100'000);
    }
}

TEST(PushInbox, AsksAgainForWhatASleepingSessionDropped) {
    PushInbox awake(0);
    ASSERT_TRUE(awake.keep(7, noise(100, 1)));
    PushInbox woken(awake.latest());
    EXPECT_FALSE(woken.claim(7));
    EXPECT_TRUE(woken.claim(8));
    EXPECT_FALSE(woken.keep(9, std::vector<std::byte>(wire::longest_push + 1)));
}

} // namespace
} // namespace ibring::sim
