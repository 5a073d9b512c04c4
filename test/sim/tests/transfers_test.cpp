// The pipeline, its fallbacks and its rails; failures.
#include "sim/cluster/job.hpp"
#include "sim/figures.hpp"

#include <gmock/gmock.h>

#include <algorithm>

namespace ibring::sim {
namespace {

using testing::AllOf;
using testing::HasSubstr;

constexpr auto get = Transfer::Direction::get;
constexpr auto put = Transfer::Direction::put;
constexpr std::size_t chunk = 64 * kib;

ProcessSpec spec_with(std::vector<Port> ports = {Port{}}) {
    ProcessSpec spec{.ports = std::move(ports)};
    spec.settings.chunk_size = chunk;
    spec.settings.pipeline_depth = 3;
    spec.settings.burst_limit = 0;
    return spec;
}

const ProcessSpec two_rails = spec_with({{0}, {1}});

/// As on a real wire: TCP retries for a quarter of an hour, and no end hears of the other's.
Model patient_iwarp() {
    Model model{iwarp};
    model.device.reports_disconnects = false;
    model.timing.retry_timeout = 15min;
    return model;
}

/// A transfer that rank 0 makes with a buffer of rank 1's.
struct Move {
    Move(Job& its_job, Transfer::Direction direction, std::size_t length)
        : job(its_job), local(job.buffer(length, {})), remote(job.buffer(length, {})) {
        const auto source = direction == get ? remote : local;
        for (std::size_t offset = 0; offset < length; offset += small_page) {
            std::ranges::copy(noise(std::min(small_page, length - offset), offset / 61), &source[offset]);
        }
        region = job[1].engine().offer(remote.data(), length,
                                       direction == get ? RegionUse::source : RegionUse::put_target, nullptr);
        transfer = &job.start(0, 1, direction, local, region->handle);
    }

    bool succeeds(Time limit = 1s) {
        return job.wait(*transfer, limit) == Status::ok && same_bytes(local, remote);
    }
    /// Until rail 0 has moved a chunk, and has been given another.
    void run_until_bytes_move() {
        ASSERT_TRUE(job.cluster.run_until([&] { return job[0].counters.rail0_bytes > 0; }));
        const auto in_flight = [&] { return job[0].session(1)->carrier()->transfer_bytes(); };
        ASSERT_TRUE(job.cluster.run_until([&] { return in_flight() != 0; }));
        ASSERT_FALSE(transfer->outcome);
    }

    Job& job;
    std::span<std::byte> local;
    std::span<std::byte> remote;
    Region* region;
    Awaited<Transfer>* transfer;
};

TEST(Pipeline, EachSidePinsSeveralChunksAndNeverMoreThanItsDepth) {
    Job job(2, spec_with());
    job.warm_up(0, 1);
    const std::array idle{job[0].node.registry.count(), job[1].node.registry.count()};
    std::array<std::size_t, 2> most{};
    job[0].on_pass = job[1].on_pass = [&] {
        for (PeerId rank = 0; rank < 2; ++rank) {
            most[rank] = std::max(most[rank], job[rank].node.registry.count() - idle[rank]);
        }
        return false;
    };
    EXPECT_TRUE(Move(job, get, 32 * chunk).succeeds());
    for (PeerId rank = 0; rank < 2; ++rank) {
        EXPECT_THAT(most[rank], AllOf(testing::Ge(2), testing::Le(3)));
        EXPECT_EQ(job[rank].counters.pipeline_chunks, 32);
    }
}

TEST(Pipeline, RegisteringHidesBehindTheWire) {
    EXPECT_GE(measure_overlap(64 * mib, Settings{}.pipeline_depth).bandwidth_ratio(), 0.9);
    EXPECT_LE(measure_overlap(8 * mib, 1).bandwidth_ratio(), 0.5);
}

TEST(Pipeline, WhatEitherSideCannotPinIsCopied) {
    for (const auto direction : {get, put}) {
        for (PeerId unable = 0; unable < 2; ++unable) {
            Job job(2, spec_with());
            job[unable].node.registry.refuses_user_memory = true;
            EXPECT_TRUE(Move(job, direction, 4 * chunk + 1).succeeds());
            const Counters& own = job[0].counters;
            EXPECT_GE(own.staged_chunks + own.copied_chunks + job[1].counters.copied_chunks, 5);
            EXPECT_EQ(job[unable].counters.pipeline_chunks, 0);
        }
    }
}

TEST(Pipeline, AChunkThatIsRefusedWaitsForAnEarlierOneThoughItsRankIsAway) {
    Job job(2, spec_with());
    job.warm_up(0, 1);
    const Move move(job, get, 8 * chunk);
    job[0].pause(1h);
    Registry& registry = job[0].node.registry;
    ASSERT_TRUE(job.cluster.run_until([&] { return job[0].counters.pipeline_chunks == 2; }));
    registry.refuses_user_memory = true;
    ASSERT_TRUE(job.cluster.run_until([&] { return registry.refused_last(); }));
    registry.refuses_user_memory = false;
    EXPECT_TRUE(job.cluster.run_until([&] {
        job[0].check_nothing_waits();
        return same_bytes(move.local, move.remote);
    }));
    EXPECT_EQ(job[0].counters.pipeline_chunks, 8);
    EXPECT_EQ(job[0].counters.staged_chunks + job[0].counters.copied_chunks, 0);
}

TEST(Pipeline, AShortBufferIsCopiedUntilItHasComeBackTwice) {
    Job job(2);
    const auto source = job.buffer(256 * kib, std::byte{7});
    const auto sink = job.buffer(source.size(), {});
    const auto move = [&] {
        std::ranges::fill(sink, std::byte{0});
        Region* region = job[1].engine().offer(source.data(), source.size(), RegionUse::source, nullptr);
        ASSERT_EQ(job.wait(job.start(0, 1, get, sink, region->handle)), Status::ok);
        ASSERT_TRUE(same_bytes(source, sink));
        job[1].engine().withdraw(region);
    };
    move();
    move();
    EXPECT_EQ(job[1].counters.copied_chunks, 2);
    EXPECT_EQ(job[0].counters.cache_entries + job[1].counters.cache_entries + job[0].counters.rail0_bytes, 0);
    move();
    move();
    EXPECT_EQ(job[0].counters.rail0_bytes, 2 * source.size());
    EXPECT_EQ(job[0].counters.cache_hits, 1);
    EXPECT_EQ(job[0].counters.pipeline_chunks + job[1].counters.pipeline_chunks, 0);
}

TEST(Puts, ARunOfThemSharesOneProof) {
    Job job(2, {}, {iwarp});
    job.warm_up(0, 1);
    const Region* window = job[1].engine().offer(job.buffer(8, {}).data(), 8, RegionUse::window, nullptr);
    const auto word = job.buffer(8, std::byte{7});
    job.cluster.run_for(100ms);
    const std::uint64_t before = job[0].counters.work_requests;
    const Awaited<Transfer>* last = nullptr;
    for (int puts = 0; puts < 40; ++puts) {
        last = &job.start(0, 1, put, word, window->handle);
    }
    EXPECT_EQ(job.wait(*last), Status::ok);
    EXPECT_EQ(job[0].counters.work_requests - before, 40 + 2); // The first does not wait for the others.
}

// The fabric aborts on a longer request.
TEST(Pipeline, ATransferSplitsAtTheLargestMessage) {
    for (const auto direction : {get, put}) {
        Job job(2, spec_with(), {.device = {.max_transfer = 5000}});
        EXPECT_TRUE(Move(job, direction, 100'001).succeeds());
        EXPECT_EQ(job[0].counters.rail0_bytes, 100'001);
    }
}

// An iWARP link on which nothing completes for some seconds is taken for broken.
TEST(Pipeline, PinnedBuffersMoveInOneReadExceptOnIwarp) {
    for (const auto& [device, reads] : {std::pair(roce, 1), std::pair(iwarp, 2)}) {
        Job job(2, {}, {device});
        const auto local = job.buffer(17 * mib, {});
        const auto remote = job.buffer(local.size(), std::byte{7});
        const Region* window =
            job[1].engine().offer(remote.data(), remote.size(), RegionUse::window, nullptr);
        ASSERT_EQ(job.wait(job.start(0, 1, get, local, window->handle)), Status::ok);
        ASSERT_EQ(job.wait(job.start(0, 1, get, local, window->handle)), Status::ok);
        job.cluster.run_for(100ms);
        const std::uint64_t before = job[0].counters.work_requests;
        ASSERT_EQ(job.wait(job.start(0, 1, get, local, window->handle)), Status::ok);
        EXPECT_EQ(job[0].counters.work_requests - before, reads);
        EXPECT_TRUE(same_bytes(local, remote));
    }
}

TEST(Handles, ARangeThatWasNotOfferedIsRefused) {
    Job job(3);
    const auto memory = job.buffer(2 * small_page, std::byte{7});
    const auto local = job.buffer(small_page, {});
    const auto offer = [&](Peer* to) {
        return job[1].engine().offer(memory.data(), small_page, RegionUse::source, to);
    };
    const auto keyless = [](const Region* region) {
        Handle handle = region->handle;
        handle.pinned_length = 0; // So the owner is asked, instead of its device.
        return handle;
    };
    const auto attempt = [&](Transfer::Direction direction, const Handle& handle) {
        return job.wait(job.start(0, 1, direction, local, handle));
    };
    Region* region = offer(nullptr);
    Handle shorter = region->handle;
    shorter.length = shorter.pinned_length = small_page - 1;
    Handle shifted = keyless(region);
    shifted.base += 1;
    Handle insane = region->handle;
    insane.pinned_length = insane.length + 1;
    const Handle honest = keyless(region);

    EXPECT_EQ(attempt(get, shorter), Status::refused);
    EXPECT_EQ(attempt(get, shifted), Status::refused);
    EXPECT_EQ(attempt(get, insane), Status::refused);
    EXPECT_EQ(attempt(put, honest), Status::refused);
    EXPECT_EQ(attempt(get, keyless(offer(&job[1].peer(2)))), Status::refused);
    EXPECT_EQ(job.wait(job.start(0, 1, {.value = 1}, honest)), Status::refused);
    EXPECT_EQ(std::ranges::count(local, std::byte{7}), 0);
    EXPECT_EQ(std::ranges::count(memory, std::byte{7}), memory.size());

    EXPECT_EQ(attempt(get, honest), Status::ok);
    job[1].engine().withdraw(region);
    EXPECT_EQ(attempt(get, honest), Status::refused);
    EXPECT_EQ(job[0].warnings.size(), 7);
}

// A fresh get favours the faster rail a little: some of its few chunks are always waiting to be pinned.
TEST(Rails, ShareATransferBySpeed) {
    constexpr std::size_t length = 32 * mib;
    for (const auto direction : {get, put}) {
        for (const std::uint32_t slower : {100'000, 50'000, 25'000}) {
            Job job(2, {.ports = {{0, 100'000}, {1, slower}}});
            EXPECT_TRUE(Move(job, direction, length).succeeds());
            const Counters& counters = job[0].counters;
            EXPECT_EQ(counters.rail0_bytes + counters.rail1_bytes, length);
            EXPECT_NEAR(static_cast<double>(counters.rail0_bytes) / length, 100'000.0 / (100'000 + slower),
                        0.07);
        }
    }
}

TEST(Rails, EqualOnesShareEquallyThoughChunksEndInThrees) {
    Job job(2, two_rails);
    const auto local = job.buffer(64 * chunk, {});
    const Region* window =
        job[1].engine().offer(job.buffer(local.size(), {}).data(), local.size(), RegionUse::window, nullptr);
    ASSERT_EQ(job.wait(job.start(0, 1, get, local, window->handle)), Status::ok);
    const std::uint64_t before = job[0].counters.rail0_bytes;
    job[0].on_pass = [&] {
        job[0].pause(1ms);
        return false;
    };
    ASSERT_EQ(job.wait(job.start(0, 1, get, local, window->handle)), Status::ok);
    EXPECT_NEAR(static_cast<double>(job[0].counters.rail0_bytes - before) / (64 * chunk), 0.5, 0.05);
}

TEST(Failover, ACutRailLosesNothingWarnsOnceAndIsUsedAgain) {
    for (const auto direction : {get, put}) {
        Job job(2, two_rails, {roce});
        job.warm_up(0, 1, true);
        Move move(job, direction, 2 * mib);
        move.run_until_bytes_move();
        job[1].node.cut(0, 10s, true);
        for (int message = 0; message < 20; ++message) {
            job.send(0, 1);
        }
        EXPECT_TRUE(move.succeeds(2s));
        job.deliver_all();
        EXPECT_GT(job[0].counters.replayed_chunks, 0);
        EXPECT_GE(job[0].counters.replayed_records, 20);

        job.cluster.run_for(15s);
        ASSERT_EQ(job[0].warnings.size(), 1);
        EXPECT_THAT(job[0].warnings[0].what(), AllOf(HasSubstr("sim0:1"), HasSubstr("nothing was lost")));
        const std::uint64_t before = job[0].counters.rail0_bytes;
        for (int round = 0; round < 10; ++round) {
            EXPECT_TRUE(Move(job, direction, 4 * chunk).succeeds());
            job.cluster.run_for(100ms);
        }
        EXPECT_GT(job[0].counters.rail0_bytes, before);
    }
}

TEST(Failover, OneRailWaitsOutAnOutage) {
    Job job(2, spec_with());
    Move move(job, get, 2 * mib);
    move.run_until_bytes_move();
    job[0].node.cut(0, 20s, false);
    EXPECT_TRUE(move.succeeds(25s));
    EXPECT_GT(job[0].counters.link_failures, 0);
}

// Until then the first copy could still land, on top of whatever is put there next.
TEST(Failover, APutIsRepeatedOnlyOnceTheTargetHasClosedTheOldLink) {
    for (const std::size_t length : {std::size_t{8}, small_page}) { // Direct, and as a job.
        Job job(2, spec_with(), {roce});
        job.warm_up(0, 1);
        job[1].stop(5s);
        Move move(job, put, length);
        job[0].node.links.begin()->second->fail(WorkStatus::unreachable, "test");
        job.cluster.run_for(4s);
        EXPECT_EQ(job[0].counters.connections, 2);
        EXPECT_FALSE(move.transfer->outcome) << length;
        EXPECT_TRUE(move.succeeds(2s));
        EXPECT_EQ(job[0].counters.puts, 1);
        EXPECT_EQ(job[0].counters.replayed_chunks, 1);
    }
}

TEST(Failover, TheOldLinkIsClosedEvenIfTheTargetNeverHeardThatItOpened) {
    Job job(2, two_rails, {roce_without_datagrams});
    job.stream(0, 1, 1);
    const Network& network = job.cluster.network;
    Move move(job, put, 8 * mib);
    ASSERT_TRUE(job.cluster.run_until([&] { return network.queue_pairs() == 4; }));
    job[0].node.cut(1, 3s, false); // Behind the target's answer, and before the handshake's last message.
    const QueuePair& accepting = network.queue_pair(3);
    job.cluster.run_for(100ms);
    ASSERT_EQ(job[0].counters.connections, 2);
    ASSERT_EQ(accepting.state, QueuePair::State::connecting);
    EXPECT_TRUE(move.succeeds(2s));
    EXPECT_GT(job[0].counters.replayed_chunks, 0);
    EXPECT_EQ(accepting.state, QueuePair::State::closed);
}

TEST(Failover, AtomicsAreExactWhicheverRailIsCutAndWhenever) {
    for (const Rail rail : {0, 1}) {
        for (Time delay = 0us; delay < 12us; delay += 1us) {
            Job job(2, two_rails);
            job.warm_up(0, 1);
            const auto word = job.buffer(8, {});
            const Region* window = job[1].engine().offer(word.data(), 8, RegionUse::window, nullptr);
            job[1].pause(1h);
            job.cluster.run_for(10ms);
            job.cluster.network.clock.after(delay, [&] { job[1].node.cut(rail, 1h, true); });
            for (std::uint64_t count = 0; count < 4; ++count) {
                const auto& atomic = job.start(0, 1, {.value = 1}, window->handle);
                ASSERT_EQ(job.wait(atomic, 10s), Status::ok);
                ASSERT_EQ(atomic.result, count);
            }
            EXPECT_EQ(word[0], std::byte{4});
        }
    }
}

TEST(Failover, ARouteThatKeepsFailingIsBenchedForLongerEachTime) {
    Job job(2, two_rails, {roce});
    ASSERT_TRUE(Move(job, get, 2 * mib).succeeds());
    std::vector<Time> failures;
    for (int step = 0; step < 1500; ++step) {
        for (const auto& [id, link] : job[0].node.links) {
            if (link->route.local == 0 && link->state == QueuePair::State::open) {
                link->fail(WorkStatus::unreachable, "test");
                failures.push_back(job.cluster.network.clock.now());
            }
        }
        job.stream(0, 1, 1);
        job.cluster.run_for(20ms);
    }
    ASSERT_THAT(failures.size(), AllOf(testing::Ge(5), testing::Le(8)));
    for (std::size_t i = 2; i < failures.size(); ++i) {
        EXPECT_GT(failures[i] - failures[i - 1], failures[i - 1] - failures[i - 2]);
    }
}

// The replaced link's buffers must come free before the new link asks for its own.
TEST(Failover, ALinkIsReplacedWhenEachEndHasBuffersForJustOne) {
    ProcessSpec spec;
    spec.settings.receive_window = 2;
    spec.settings.receive_buffers_min = spec.settings.receive_buffers_max = 2 + wire::control_credits;
    spec.settings.max_rings = 0;
    Job job(2, spec, patient_iwarp());
    job.warm_up(0, 1);
    job.cluster.network.model.mischief.failed_registrations = 1;
    job[0].node.links.begin()->second->fail(WorkStatus::unreachable, "test");
    job.stream(0, 1, 10);
    EXPECT_EQ(job[1].counters.connections, 2);
}

TEST(Failover, OnASingleRailAnAtomicWhoseAnswerIsLostIsReportedAndNotRepeated) {
    Job job(2);
    const auto word = job.buffer(8, {});
    const Region* window = job[1].engine().offer(word.data(), 8, RegionUse::window, nullptr);
    const auto& atomic = job.start(0, 1, {.value = 1}, window->handle);
    ASSERT_TRUE(job.cluster.run_until([&] { return word[0] == std::byte{1}; }));
    job[0].node.cut(0, 1s, true);
    EXPECT_EQ(job.wait(atomic), Status::unknown);
    job.cluster.run_for(10s);
    EXPECT_EQ(word[0], std::byte{1});
}

TEST(Failover, ALinkThatCannotGetBuffersIsTriedAgain) {
    ProcessSpec spec;
    spec.settings.receive_buffers_min = 2;
    constexpr PeerId ranks = 12; // More links than the buffers that are left over from the first can serve.
    Job job(ranks, spec, {iwarp});
    job.stream(1, 0, 1);
    job.cluster.network.model.mischief.failed_registrations = 1;
    for (PeerId sender = 2; sender < ranks; ++sender) {
        job.send(sender, 0);
    }
    job.cluster.run_for(2s);
    ASSERT_GT(job.undelivered(), 0);
    ASSERT_EQ(job[0].warnings.size(), 1);
    EXPECT_THAT(job[0].warnings[0].what(), HasSubstr("ulimit -l"));
    job.cluster.network.model.mischief.failed_registrations = 0;
    job.deliver_all(5s);
}

TEST(Failover, AnIwarpRailThatIsCutBeforeThePeersHelloIsLeft) {
    Job job(2, two_rails, patient_iwarp());
    job[1].stop(5s);
    job.send(0, 1);
    job.cluster.run_for(1s);
    ASSERT_EQ(job[0].counters.connections, 1);
    job[0].node.cut(0, 10min, false);
    job.deliver_all(std::chrono::seconds(job[0].settings.peer_timeout));
}

TEST(Failover, MessagesOnOneIwarpRailDoNotHideThatAnotherIsCut) {
    Job job(2, two_rails, patient_iwarp());
    ASSERT_TRUE(Move(job, get, 2 * mib).succeeds());
    job[0].node.cut(1, 10min, false);
    Move move(job, get, 2 * mib);
    for (std::size_t half_seconds = 0; half_seconds < 2 * job[0].settings.peer_timeout; ++half_seconds) {
        job.stream(0, 1, 1);
        job.stream(1, 0, 1);
        job.cluster.run_for(500ms);
    }
    EXPECT_TRUE(move.transfer->outcome);
    EXPECT_TRUE(move.succeeds());
    EXPECT_GT(job[0].counters.replayed_chunks, 0);
}

TEST(DeadPeer, IsNamedOnceWithinTheDeadlineAndEveryOperationEnds) {
    Job job(2, spec_with());
    std::vector<std::string> errors;
    job[0].on_peer_failed = [&](Peer&, const Error& error) { errors.emplace_back(error.what()); };
    Move move(job, get, 2 * mib);
    move.run_until_bytes_move();
    job[1].kill();
    job.cluster.run_for(1ms);
    const Awaited<Message>* last = nullptr;
    for (int message = 0; message < 100; ++message) {
        last = &job.send(0, 1);
    }
    EXPECT_EQ(job.wait(*move.transfer, std::chrono::seconds(job[0].settings.peer_timeout + 2)),
              Status::peer_failed);
    EXPECT_EQ(job.wait(*last), Status::peer_failed);
    EXPECT_EQ(job.wait(job.send(0, 1)), Status::peer_failed);
    EXPECT_THAT(errors, testing::ElementsAre(AllOf(HasSubstr("sim0:1"), HasSubstr("rank 1 on node1 (far0:1)"),
                                                   HasSubstr("retries were exhausted"),
                                                   HasSubstr("btl_ibring_peer_timeout"))));
}

TEST(DeadPeer, IsFoundEvenIfItOpenedAnIwarpLinkAndNeverSpoke) {
    Device silent = iwarp;
    silent.reports_disconnects = false;
    Job job(2, {}, {silent});
    job[0].on_peer_failed = [](Peer&, const Error&) {};
    job.send(1, 0);
    job[1].stop(1s);
    job.cluster.run_for(1ms);
    ASSERT_EQ(job[0].counters.connections, 1);
    job[1].kill();
    EXPECT_EQ(job.wait(job.send(0, 1), std::chrono::seconds(job[0].settings.peer_timeout + 2)),
              Status::peer_failed);
}

// By default a process aborts when it gives up a peer.
TEST(DeadPeer, IsNotOneThatIsOnlyStopped) {
    for (const Device& device : {roce, iwarp, shared_memory}) {
        Job job(2, {}, {device});
        job.send(1, 0);
        job[1].stop(100s);
        job.cluster.run_for(1ms);
        for (int message = 0; message < 100; ++message) {
            job.send(0, 1);
        }
        job.deliver_all(110s);
    }
}

} // namespace
} // namespace ibring::sim
