// What goes on while a rank computes outside MPI.
#include "sim/cluster/job.hpp"

#include <gmock/gmock.h>

namespace ibring::sim {
namespace {

constexpr std::array devices{infiniband, roce_without_datagrams, iwarp, shared_memory};

TEST(Away, ABacklogLeavesAsCreditsReturn) {
    for (const Device& device : devices) {
        for (const bool warm : {false, true}) {
            Job job(2, {}, {device});
            if (warm) {
                job.warm_up(0, 1, true);
            }
            job[1].pause(1s);
            for (int message = 0; message < 100; ++message) {
                job.send(0, 1, 12 * kib);
            }
            job[0].pause(1h);
            job.deliver_all(10s);
            EXPECT_GT(job[0].counters.thread_requests + (device.shared_memory ? 1 : 0), 0) << device.name;
        }
    }
}

TEST(Away, ABacklogLeavesThoughItsAcknowledgementsRideOnUnreadReplies) {
    constexpr std::size_t messages = 400;
    Job job(2);
    job.warm_up(0, 1, true);
    job.warm_up(1, 0, true);
    job[1].pause(1ms);
    for (std::size_t message = 0; message < messages; ++message) {
        job.send(0, 1, 512);
    }
    job[0].pause(1h);
    const std::uint64_t before = job[1].counters.ring_receives;
    const auto received = [&] { return job[1].counters.ring_receives - before; };
    for (std::size_t answered = 0; answered < messages; answered = received()) {
        ASSERT_TRUE(job.cluster.run_until([&] { return received() > answered; }, 1s)) << answered;
        job.send(1, 0, 4);
    }
}

TEST(Away, AFreshSourceIsServed) {
    for (const Device& device : devices) {
        for (const std::size_t length : {256 * kib, 9 * mib}) {
            Job job(2, {}, {device});
            const auto source = job.buffer(length, std::byte{7});
            const auto sink = job.buffer(length, {});
            const Region* region =
                job[1].engine().offer(source.data(), length, RegionUse::source, &job[1].peer(0));
            job.send(1, 0);
            job[1].pause(1h);
            job.deliver_all();
            EXPECT_EQ(job.wait(job.start(0, 1, Transfer::Direction::get, sink, region->handle)), Status::ok);
            EXPECT_TRUE(same_bytes(source, sink)) << device.name;
        }
    }
}

TEST(Away, AtomicsAndPutsPassMessagesThatNobodyTakes) {
    for (const Device& device : devices) {
        Job job(14, {}, {device});
        const auto word = job.buffer(8, {});
        const Region* window = job[0].engine().offer(word.data(), 8, RegionUse::window, nullptr);
        job[0].pause(10s);
        for (PeerId sender = 1; sender < 14; ++sender) {
            for (int message = 0; message < 40; ++message) {
                job.send(sender, 0);
            }
        }
        EXPECT_EQ(job.wait(job.start(13, 0, {.value = 1}, window->handle), 5s), Status::ok) << device.name;
        EXPECT_EQ(word[0], std::byte{1});
        const auto bytes = job.buffer(8, std::byte{9});
        EXPECT_EQ(job.wait(job.start(12, 0, Transfer::Direction::put, bytes, window->handle)), Status::ok);
        EXPECT_TRUE(same_bytes(word, bytes));
        job.deliver_all(15s);
    }
}

TEST(Away, APeerThatTheHostAbandonsIsNotReportedThoughTheThreadFoundItDead) {
    Job job(2, {}, {shared_memory});
    job.warm_up(0, 1);
    job[1].stop(1h);
    job.send(0, 1);
    job[0].pause(1s);
    job[1].kill();
    ASSERT_TRUE(job.cluster.run_until([&] { return job[0].counters.peer_failures == 1; }, 900ms));
    std::size_t reports = 0;
    job[0].on_peer_failed = [&](Peer&, const Error&) { ++reports; };
    job[0].engine().abandon(job[0].peer(1));
    job.cluster.run_for(2s);
    EXPECT_EQ(reports, 0);
}

TEST(Away, ARankStoppedWhileItAcceptsALinkKeepsTheLink) {
    Job job(2, {}, {iwarp});
    job.send(0, 1);
    const auto accepted = [&]() -> const Link* {
        const Session* session = job[1].counters.connections == 0 ? nullptr : job[1].session(0);
        return session != nullptr ? session->links().front() : nullptr;
    };
    ASSERT_TRUE(job.cluster.run_until([&] { return accepted() != nullptr; }, 1s));
    job[0].stop(2s);
    job.send(1, 0);
    job[1].pause(90s); // Its thread looks at the time before it polls.
    job.cluster.run_for(1500ms);
    ASSERT_FALSE(accepted()->can_probe());
    job[1].node.stopped_until = job[1].node.now() + 1min;
    job.deliver_all(2min);
    EXPECT_EQ(job[0].counters.link_failures + job[1].counters.link_failures, 0);
}

TEST(Away, ALinkOpensThoughItsAcceptorMissedTheFirstBytes) {
    Job job(2, {}, {.device = iwarp, .mischief = {.deaf_after_accept = 2500ms}});
    job.send(0, 1);
    job.deliver_all(5s);
    EXPECT_EQ(job[0].counters.link_failures + job[1].counters.link_failures, 0);
}

TEST(Away, AGetPassesTransfersThatWaitForAStoppedOwner) {
    ProcessSpec spec;
    spec.settings.burst_limit = 0;
    Job job(2, spec);
    job.warm_up(0, 1);
    const auto word = job.buffer(8, std::byte{7});
    const Region* window = job[1].engine().offer(word.data(), 8, RegionUse::window, nullptr);
    job[1].stop(1h);
    for (int transfers = 0; transfers < 40; ++transfers) {
        const auto source = job.buffer(600 * kib, {});
        const Region* region =
            job[1].engine().offer(source.data(), source.size(), RegionUse::source, nullptr);
        job.start(0, 1, Transfer::Direction::get, job.buffer(source.size(), {}), region->handle);
    }
    const auto copy = job.buffer(8, {});
    EXPECT_EQ(job.wait(job.start(0, 1, Transfer::Direction::get, copy, window->handle)), Status::ok);
    EXPECT_TRUE(same_bytes(copy, word));
}

TEST(Away, BothRanksThreadsCarryAFailoverThrough) {
    Job job(2, {.ports = {{0}, {1}}}, {roce});
    job.warm_up(0, 1, true);
    job[0].node.cut(0, 1h, false);
    for (int message = 0; message < 10; ++message) {
        job.send(0, 1);
    }
    job[0].pause(1h);
    job[1].pause(20s);
    job.cluster.run_for(10s);
    EXPECT_EQ(job[0].session(1)->state(), Session::State::connected);
    EXPECT_FALSE(job[0].session(1)->depends_on_peer());
    job.deliver_all(11s);
}

TEST(Away, AMessageThatHadNoRouteLeavesAsSoonAsThePortIsUp) {
    Job job(2);
    job[0].node.cut(0, 3ms, true);
    job.cluster.run_for(1ms);
    job.send(0, 1);
    job[0].pause(1h);
    job.deliver_all(4ms);
}

TEST(Away, FreedPagesAreUnpinned) {
    Job job(1);
    const auto buffer = job.buffer(2 * mib, {});
    for (int uses = 0; uses < 3; ++uses) {
        job[0].engine().withdraw(
            job[0].engine().offer(buffer.data(), buffer.size(), RegionUse::source, nullptr));
    }
    ASSERT_EQ(job[0].counters.cache_entries, 1);
    job[0].pause(1h);
    job.cluster.run_for(1s);
    job[0].replace_pages(buffer.data(), buffer.size());
    job.cluster.run_for(1ms);
    EXPECT_EQ(job[0].counters.cache_entries, 0);
}

TEST(Away, AThreadWithNothingToDoStaysAsleep) {
    for (const Device& device : devices) {
        Job job(3, {}, {device});
        job.warm_up(0, 1, true);
        job.stream(0, 2, 1);
        job[0].pause(1h);
        job.cluster.run_for(7s);
        const std::uint64_t wake_ups = job[0].helper()->wake_ups();
        EXPECT_LT(wake_ups, 50) << device.name;
        job.cluster.run_for(100s);
        EXPECT_EQ(job[0].helper()->wake_ups(), wake_ups) << device.name;
    }
}

TEST(Leaving, AGoodbyeThatPassesLateCompletionsLosesNoMessage) {
    constexpr PeerId ranks = 60;
    // On iWARP the end of the link passes them too, and so does that of an idle link beside it.
    for (auto [device, rails] : {std::pair(infiniband, 1U), {iwarp, 1U}, {iwarp, 2U}}) {
        SCOPED_TRACE(device.name);
        device.shared_receives = false;
        device.purges_completions = true;
        ProcessSpec spec;
        spec.settings.link_threshold = 0;
        spec.ports.resize(rails, {1});
        Job job(ranks, spec, {.device = device, .mischief = {.jitter = 2us, .hiccup = 500us}});
        for (PeerId sender = 1; sender < ranks; ++sender) {
            job.stream(0, sender, 1);
            job[0].session(sender)->want_all_routes();
            job.cluster.run_for(rails == 1 ? 0ms : 20ms);
            for (int message = 0; message < 8; ++message) {
                job.send(sender, 0);
            }
            job[sender].leave(false);
            job.deliver_all();
        }
    }
}

TEST(Leaving, AStrangersOnlyDatagramIsAnsweredThoughItsReceiverLeavesAtOnce) {
    for (const Time away : {Time{}, Time{3ms}}) { // With 3 ms, the progress thread takes it.
        Job job(2);
        job[1].pause(away);
        const auto check = job[1].on_message;
        job[1].on_message = [&](Peer& from, std::uint8_t tag, Bytes payload) {
            check(from, tag, payload);
            job[1].leave(false);
        };
        job.send(0, 1);
        job.cluster.run_for(60s);
        EXPECT_TRUE(job[1].gone());
        EXPECT_EQ(job[0].counters.peer_failures, 0);
    }
}

TEST(Leaving, MessagesThatAnEndingJobNeverReceivesHoldNobodyUp) {
    for (const Device& device : devices) {
        Job job(2, {}, {device});
        job[1].leave(true);
        ASSERT_TRUE(job.cluster.run_until([&] { return job[1].gone(); }));
        for (int message = 0; message < 100; ++message) {
            job.send(0, 1, kib);
        }
        job[0].leave(true);
        EXPECT_TRUE(job.cluster.run_until([&] { return job[0].gone(); }, 2s)) << device.name;
        EXPECT_THAT(job[0].warnings, testing::IsEmpty());
    }
}

} // namespace
} // namespace ibring::sim
