// Many peers: datagrams, the bound on links, and what quiet and departed peers leave behind.
#include "sim/cluster/job.hpp"
#include "sim/figures.hpp"

#include <gmock/gmock.h>

namespace ibring::sim {
namespace {

TEST(Datagrams, AFirstMessageLeavesInsideTheSendAndOpensNoLink) {
    Job job(2);
    EXPECT_TRUE(job.send(0, 1).outcome);
    EXPECT_EQ(job[0].node.posts, 1);
    job.deliver_all();
    job.cluster.run_for(1s);
    EXPECT_EQ(job[0].counters.datagram_sends, 1);
    EXPECT_EQ(job[0].counters.datagrams_resent, 0);
    EXPECT_EQ(job[0].counters.connections, 0);
}

TEST(Datagrams, OneThatIsDeliveredEarlyIsStillAcknowledgedThoughTheProgramLeaves) {
    Job job(2);
    job.stream(0, 1, 1);
    const auto check = job[1].on_message;
    job[1].on_message = [&](Peer& from, std::uint8_t tag, Bytes payload) {
        check(from, tag, payload);
        job[1].pause(1h);
    };
    job.send(0, 1);
    job.deliver_all();
    job.cluster.run_for(100ms);
    EXPECT_EQ(job[1].counters.queue_receives, 2);
    EXPECT_FALSE(job[0].session(1)->depends_on_peer());
}

TEST(Datagrams, ArriveOnceAndInOrderThoughLostRepeatedAndLate) {
    ProcessSpec spec;
    spec.settings.link_threshold = 1 << 20;
    Job job(2, spec, {.mischief = {.jitter = 5us, .lost_datagrams = 20}});
    for (std::size_t message = 0; message < 300; ++message) {
        job.send(0, 1, message * 11);
    }
    job.deliver_all(20s);
    EXPECT_EQ(job[0].counters.connections, 0);
    EXPECT_GT(job[0].counters.datagrams_resent, 0);
    EXPECT_GT(job[1].counters.duplicate_records, 0);
}

TEST(Datagrams, TrafficEarnsALinkAndOrderHoldsAcrossTheChange) {
    Job job(2, {}, {.mischief = {.jitter = 5us, .lost_datagrams = 5}});
    for (int message = 0; message < 500; ++message) {
        job.send(0, 1);
    }
    job.deliver_all(10s);
    EXPECT_EQ(job[0].counters.connections, 1);
    EXPECT_GT(job[0].counters.datagram_sends, 0);
    EXPECT_GT(job[0].counters.ring_sends, 0);
}

TEST(Datagrams, APathThatDropsThemAllIsLeftForALink) {
    Job job(2, {}, {.mischief = {.lost_datagrams = 1}});
    job.send(0, 1);
    job.deliver_all(3s);
    EXPECT_EQ(job[0].counters.connections, 1);
}

TEST(Datagrams, ARankThatIsAwayAcknowledgesAStranger) {
    Job job(2);
    job[1].pause(10s);
    job.send(0, 1);
    job.cluster.run_for(5s);
    EXPECT_EQ(job[0].counters.sessions + job[0].counters.connections, 0);
    job.deliver_all(6s);
}

TEST(BoundedLinks, EveryPairTransfersWithNoMoreThanTheBound) {
    constexpr PeerId ranks = 12;
    for (Device device : {infiniband, iwarp}) {
        device.max_links = 4;
        Job job(ranks, {}, {device});
        std::vector<const Region*> windows;
        for (PeerId rank = 0; rank < ranks; ++rank) {
            const auto memory = job.buffer(16 * kib, static_cast<std::byte>(rank + 1));
            windows.push_back(
                job[rank].engine().offer(memory.data(), memory.size(), RegionUse::window, nullptr));
        }
        std::vector<std::tuple<const Awaited<Transfer>*, Bytes, PeerId>> gets;
        for (PeerId from = 0; from < ranks; ++from) {
            for (PeerId to = 0; to < ranks; ++to) {
                job.send(from, to, 9000);
                const auto sink = job.buffer(16 * kib, {});
                gets.emplace_back(&job.start(from, to, Transfer::Direction::get, sink, windows[to]->handle),
                                  sink, to);
            }
        }
        job.deliver_all(20s);
        for (const auto& [get, sink, owner] : gets) {
            ASSERT_EQ(job.wait(*get, 20s), Status::ok);
            EXPECT_EQ(std::ranges::count(sink, static_cast<std::byte>(owner + 1)), sink.size());
        }
        for (PeerId rank = 0; rank < ranks; ++rank) {
            EXPECT_LE(job[rank].counters.links_peak, 4) << device.name;
            EXPECT_GT(job[rank].counters.links_closed, 0);
            EXPECT_EQ(job[rank].counters.link_failures, 0);
        }
    }
}

TEST(BoundedLinks, APassiveTargetClosesAndReopensLinksWhileItIsAway) {
    for (Device device : {infiniband, iwarp}) {
        device.max_links = 2;
        Job job(6, {}, {device});
        const auto word = job.buffer(8, {});
        const Region* window = job[0].engine().offer(word.data(), 8, RegionUse::window, nullptr);
        job[0].pause(1h);
        for (std::uint64_t count = 0; count < 15; ++count) {
            const auto& atomic = job.start(1 + count % 5, 0, {.value = 1}, window->handle);
            ASSERT_EQ(job.wait(atomic), Status::ok);
            EXPECT_EQ(atomic.result, count);
        }
        EXPECT_GT(job[0].counters.links_closed, 0) << device.name;
    }
}

// As ranks that spin on one lock do.
TEST(BoundedLinks, EveryClientOfACrowdedTargetIsServed) {
    constexpr PeerId ranks = 13;
    constexpr std::size_t turns = 200;
    Device device = infiniband;
    device.max_links = 4;
    Job job(ranks, {}, {device});
    const auto word = job.buffer(8, {});
    const Region* window = job[0].engine().offer(word.data(), 8, RegionUse::window, nullptr);
    std::array<const Awaited<Atomic>*, ranks> pending{};
    std::array<std::size_t, ranks> done{};
    const auto all_have_had_their_turns = [&] {
        for (PeerId client = 1; client < ranks; ++client) {
            if (pending[client] == nullptr || pending[client]->outcome) {
                pending[client] = &job.start(client, 0, {.value = 1}, window->handle);
                ++done[client];
            }
        }
        return std::all_of(done.begin() + 1, done.end(), [](std::size_t count) { return count > turns; });
    };
    EXPECT_TRUE(job.cluster.run_until(all_have_had_their_turns, 200ms));
    EXPECT_LT(job[0].counters.links_closed, 4 * ranks);
}

TEST(BoundedLinks, MoreBusyPeersThanLinksDoNotThrash) {
    Device device = infiniband;
    device.max_links = 4;
    Job job(9, {}, {device});
    for (int round = 0; round < 1000; ++round) {
        for (PeerId peer = 1; peer < 9; ++peer) {
            job.send(0, peer);
        }
        job.deliver_all();
        job.cluster.run_for(1ms);
    }
    EXPECT_EQ(job[0].counters.links, 4);
    EXPECT_EQ(job[0].counters.links_closed, 0);
}

TEST(DepartedPeers, LeaveNoLinkSessionOrPinnedMemory) {
    for (const Device& device : {infiniband, roce_without_datagrams, iwarp}) {
        Job job(1, {}, {device});
        std::size_t pinned_after_first = 0;
        for (PeerId worker = 1; worker <= 20; ++worker) {
            job.add({});
            job.stream(0, worker, worker % 2 == 0 ? 1 : 50);
            job.stream(worker, 0, worker % 2 == 0 ? 1 : 50);
            job.cluster.run_for(100ms);
            job[worker].leave();
            job.cluster.run_for(3s);
            pinned_after_first = worker == 1 ? job[0].counters.pinned_bytes : pinned_after_first;
        }
        EXPECT_EQ(job[0].counters.links + job[0].counters.sessions + job[0].node.links.size(), 0)
            << device.name;
        EXPECT_LE(job[0].counters.pinned_bytes, pinned_after_first) << device.name;
        EXPECT_EQ(job[0].counters.link_failures, 0);
    }
}

TEST(QuietLinks, DoNotHoldTheCompletionQueuesRoom) {
    ProcessSpec spec;
    spec.settings.receive_buffers_max = 16;
    spec.settings.cq_size = 16 + 256;
    Job job(41, spec, {roce_without_datagrams});
    for (PeerId peer = 2; peer < 41; ++peer) {
        job.stream(0, peer, 4);
    }
    job.warm_up(0, 1, true);
    job.cluster.run_for(100ms);
    const std::uint64_t before = job[0].counters.completions;
    job.stream(0, 1, 640);
    EXPECT_LE(job[0].counters.completions - before, 640 / 16);
}

TEST(Scale, OneRankAmongAHundredThousand) {
    const SparseJob job = measure_sparse_job(100'000, 26);
    EXPECT_LT(job.pinned_peak, 10 * mib); // It has rings with 26 neighbours, and bursts of 8 KiB from them.
    EXPECT_LT(job.heap_per_silent_peer, 64);
    EXPECT_GE(job.heap_per_silent_peer, sizeof(Peer));
}

TEST(Scale, ARankThatHasTalkedToThousandsHoldsLittleAndIdlesAsCheaply) {
    const Crowd crowd = measure_crowd(3000, 1000);
    EXPECT_EQ(crowd.queue_pairs, 1);
    EXPECT_LT(crowd.pinned_peak, 8 * mib);
    EXPECT_LT(crowd.heap_per_quiet_peer, 256);
    EXPECT_NEAR(measure_dense_job(500).fabric_calls_per_idle_pass,
                measure_dense_job(10).fabric_calls_per_idle_pass, 0.25);
}

TEST(Scale, AGatherStallsNoSenderTwiceAndItsMemoryIsGivenBack) {
    const Gather gather = measure_gather(4096, 8);
    EXPECT_LE(gather.most_stalls, 1);
    EXPECT_GT(gather.pinned_peak, gather.pinned_before);
    EXPECT_EQ(gather.pinned_after, gather.pinned_before);
}

} // namespace
} // namespace ibring::sim
