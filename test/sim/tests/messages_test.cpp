// Rings, receive queues and credits; and what a rank does with a peer that breaks the protocol.
#include "sim/cluster/impostor.hpp"
#include "sim/cluster/job.hpp"

#include <gmock/gmock.h>

namespace ibring::sim {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Rings, ABusyPeerEarnsOneAndAQuietPeerDoesNot) {
    Job job(3, {}, {roce_without_datagrams});
    const std::size_t threshold = job[0].settings.ring_threshold;
    job.stream(2, 0, threshold - 1);
    job.stream(1, 0, threshold);
    job.cluster.run_for(1ms);
    job.stream(1, 0, 100);
    EXPECT_EQ(job[0].counters.rings_granted, 1);
    EXPECT_EQ(job[1].counters.ring_sends, 100);
    EXPECT_EQ(job[0].counters.ring_receives, 100);
    EXPECT_EQ(job[2].counters.ring_sends, 0);
}

TEST(Rings, TheOnlyOneIsRecalledFromAnIdlePeerForTheBusiest) {
    ProcessSpec spec;
    spec.settings.max_rings = 1;
    Job job(4, spec, {roce_without_datagrams});
    job.stream(1, 0, 50);
    ASSERT_GT(job[1].counters.ring_sends, 0);
    job.cluster.run_for(5s);

    for (int round = 0; round < 100; ++round) {
        job.stream(3, 0, 1);
        job.stream(2, 0, 40);
        job.cluster.run_for(1ms);
    }
    EXPECT_EQ(job[0].counters.rings_recalled, 1);
    EXPECT_GT(job[2].counters.ring_sends, job[2].counters.queue_sends);
    EXPECT_EQ(job[3].counters.ring_sends, 0);

    const std::uint64_t ring_sends = job[1].counters.ring_sends;
    job.stream(1, 0, 1);
    EXPECT_EQ(job[1].counters.ring_sends, ring_sends);
}

TEST(Rings, ASteadyMessageIsOneRequestAndRarelyACompletion) {
    Job job(2);
    const auto ping_pong = [&](int rounds) {
        for (; rounds > 0; --rounds) {
            job.stream(0, 1, 1);
            job.stream(1, 0, 1);
        }
    };
    ping_pong(50);
    const Counters before = job[0].counters;
    ping_pong(1600);
    EXPECT_EQ(job[0].counters.work_requests - before.work_requests, 1600);
    EXPECT_LE(job[0].counters.completions - before.completions, 100);
}

TEST(Rings, NoMessageIsHeldBackButThoseThatWaitedShareWrites) {
    Job job(2);
    job.warm_up(0, 1, true);
    job.cluster.run_for(100ms);
    const Counters before = job[0].counters;
    for (int message = 0; message < 20; ++message) {
        EXPECT_TRUE(job.send(0, 1).outcome);
    }
    EXPECT_EQ(job[0].counters.work_requests - before.work_requests, 20);

    for (int message = 0; message < 1000; ++message) {
        job.send(0, 1);
    }
    const std::uint64_t waited = job[0].counters.waited_sends - before.waited_sends;
    const std::uint64_t requests = job[0].counters.work_requests;
    job.deliver_all();
    EXPECT_GT(waited, 500);
    EXPECT_LT(job[0].counters.work_requests - requests, waited / 8);
}

TEST(Rings, ALongMessageIsCutToFitAndArrivesAsOne) {
    Model model;
    model.device.max_transfer = 4 * kib;
    Job job(2, {}, model);
    job.warm_up(0, 1, true);
    const Counters before = job[0].counters;
    job.stream(0, 1, 1, job[0].settings.eager_limit);
    EXPECT_EQ(job[0].counters.ring_sends, before.ring_sends + 1);
    EXPECT_GT(job[0].counters.work_requests - before.work_requests, job[0].settings.eager_limit / (4 * kib));
}

TEST(Rings, TwentySixNeighboursEachHaveOne) {
    Job job(27);
    for (PeerId neighbour = 1; neighbour < 27; ++neighbour) {
        job.warm_up(neighbour, 0, true);
    }
    const std::uint64_t before = job[0].counters.ring_receives;
    for (PeerId neighbour = 1; neighbour < 27; ++neighbour) {
        job.send(neighbour, 0);
    }
    job.deliver_all();
    EXPECT_EQ(job[0].counters.ring_receives - before, 26);
    EXPECT_EQ(job[0].counters.rings_recalled, 0);
}

// Otherwise the write that carries the padding could bring a later record's marker ahead of its bytes.
TEST(Rings, PaddingIsNotReusedUntilTheRecordAfterItHasLanded) {
    const Pages mirror(kib, {});
    RingWriter writer(RingLayout(mirror.data(), kib, kib, 1), true);
    constexpr std::uint16_t length = Payload::short_size + 1;
    for (std::uint32_t sequence = 0; writer.has_room(length); ++sequence) {
        writer.append({.sequence = sequence, .length = length}, sequence, Payload{noise(length, 0), {}});
    }
    writer.reclaim(1);
    EXPECT_FALSE(writer.has_room(length));
    writer.reclaim(2);
    EXPECT_TRUE(writer.has_room(length));
}

/// How many messages leave while their receiver sleeps.
std::size_t fill(Job& job) {
    job.cluster.run_for(1s);
    job[1].pause(100ms);
    std::size_t sent = 0;
    for (;; ++sent) {
        const auto& message = job.send(0, 1);
        job.cluster.run_for(20us);
        if (!message.outcome) {
            job.deliver_all();
            return sent;
        }
    }
}

TEST(Credits, OneWayTrafficGetsItsWholeRingBackWithoutATimer) {
    ProcessSpec spec;
    spec.settings.ring_size = 4 * kib;
    Job job(2, spec, {.device = roce_without_datagrams, .mischief = {.stopped_clocks = true}});
    for (int message = 0; message < 2000; ++message) {
        job.send(0, 1);
    }
    job.deliver_all();
    EXPECT_GT(job[1].counters.credit_updates, 0);
    EXPECT_EQ(job[1].counters.ring_sends + job[1].counters.queue_sends, 0);

    job.cluster.network.model.mischief.stopped_clocks = false;
    constexpr std::size_t records_that_fit = 3 * kib / RingLayout::line; // A quarter is slack.
    EXPECT_EQ(fill(job), records_that_fit);
    EXPECT_EQ(fill(job), records_that_fit);
}

TEST(Credits, OneWayTrafficGetsItsWholeWindowBack) {
    ProcessSpec spec;
    spec.settings.max_rings = 0;
    for (const Device& device : {roce, iwarp}) {
        Job job(2, spec, {device});
        job.stream(0, 1, 501);
        EXPECT_EQ(fill(job), spec.settings.receive_window) << device.name;
        EXPECT_EQ(fill(job), spec.settings.receive_window) << device.name;
    }
}

TEST(Credits, ControlRecordsPassWaitingMessages) {
    ProcessSpec spec;
    spec.settings.chunk_size = 16 * kib;
    spec.settings.burst_limit = 0;
    Job job(2, spec);
    const auto source = job.buffer(64 * kib, std::byte{7});
    const Region* region = job[1].engine().offer(source.data(), source.size(), RegionUse::source, nullptr);
    for (int message = 0; message < 1000; ++message) {
        job.send(0, 1, 4 * kib);
        job.send(1, 0, 4 * kib);
    }
    const auto sink = job.buffer(source.size(), {});
    EXPECT_EQ(job.wait(job.start(0, 1, Transfer::Direction::get, sink, region->handle)), Status::ok);
    EXPECT_GT(job[1].counters.pipeline_chunks, 1); // So requests and grants did travel.
    EXPECT_GT(job.undelivered(), 1500);
    job.deliver_all();
}

TEST(Cards, AnotherWireVersionIsRefusedWithBothNumbers) {
    Job job(1);
    job.add({});
    std::vector<std::byte> card = job.cluster.card_of(1);
    card[offsetof(wire::Card, version)] = std::byte{wire_version + 1};
    EXPECT_THAT([&] { job[0].engine().add_peer(1, card); },
                ThrowsMessage<Error>(AllOf(HasSubstr("rank 1 on node1"),
                                           HasSubstr(fmt::format("wire version {}", wire_version + 1)),
                                           HasSubstr(fmt::format("speaks {}", wire_version)))));
}

TEST(Cards, AnotherEagerLimitOrATruncatedCardIsRefused) {
    Job job(1);
    ProcessSpec other;
    other.settings.eager_limit = kib;
    job.add(other);
    EXPECT_THAT([&] { job[0].peer(1); }, ThrowsMessage<Error>(HasSubstr("btl_ibring_eager_limit")));
    const Bytes card = job.cluster.card_of(0);
    EXPECT_THAT([&] { job[0].engine().add_peer(2, card.first(7)); },
                ThrowsMessage<Error>(HasSubstr("malformed")));
}

/// What rank 0 tells its host after rank 1 has done this; empty if nothing.
std::string verdict_on(const std::function<void(Impostor&)>& misdeed) {
    Job job(2, {}, {.device = {.max_inline = Impostor::max_inline}});
    job.warm_up(1, 0, true);
    std::string verdict;
    job[0].on_peer_failed = [&](Peer&, const Error& error) { verdict += error.what(); };
    Impostor impostor(job[1], job[0]);
    misdeed(impostor);
    job.cluster.run_for(1s);
    return verdict;
}

TEST(MalformedRecords, EachEndsThePeerWithOneMessage) {
    using wire::Kind;
    const auto names_the_peer = AllOf(HasSubstr("rank 1 on node1"), HasSubstr("malformed record"));
    const Bytes junk = noise(100, 0);
    for (const Kind kind :
         {Kind::chunk_request, Kind::chunk_grant, Kind::chunk_release, Kind::copy_request, Kind::copy_data,
          Kind::put_data, Kind::atomic_request, Kind::reply, Kind::link_lost, Kind::hello, Kind::ring_offer,
          Kind::ring_return, Kind::close_ack, Kind::card, Kind{0}, Kind{200}}) {
        EXPECT_THAT(verdict_on([&](Impostor& peer) { peer.send(kind, junk.first(3)); }), names_the_peer)
            << "kind " << static_cast<int>(kind);
    }
    EXPECT_THAT(verdict_on([&](Impostor& peer) { peer.send_bytes(junk.first(5)); }), names_the_peer);
    EXPECT_THAT(verdict_on([&](Impostor& peer) { peer.send(peer.header(Kind::message, 101), junk); }),
                names_the_peer);
    EXPECT_THAT(verdict_on([&](Impostor& peer) {
                    wire::Header header = peer.header(Kind::message, 100).header;
                    header.kind = Kind::hello;
                    peer.append_to_ring(header, junk);
                }),
                names_the_peer);
    EXPECT_THAT(
        verdict_on([&](Impostor& peer) { peer.send_datagram(peer.header(Kind::message, 101), junk); }),
        names_the_peer);
    EXPECT_THAT(verdict_on([&](Impostor& peer) { peer.send_datagram(peer.header(Kind::hello, 100), junk); }),
                names_the_peer);
    EXPECT_THAT(verdict_on([&](Impostor& peer) {
                    wire::QueueHeader header = peer.header(Kind::message_part, 8 * kib);
                    for (int part = 0; part < 9; ++part, ++header.header.sequence) {
                        peer.send(header, noise(8 * kib, 0));
                    }
                }),
                names_the_peer);
    EXPECT_THAT(verdict_on([&](Impostor& peer) {
                    wire::QueueHeader header = peer.header(Kind::message, 100);
                    header.header.sequence += 1U << 30;
                    peer.send(header, junk);
                }),
                names_the_peer);
}

// The job aborts on any message that was not sent.
TEST(MalformedRecords, UnsealedBytesInARingOrAMailboxAreIgnored) {
    EXPECT_EQ(verdict_on([](Impostor& peer) {
                  peer.scribble_on_ring(wire::bytes_of(peer.header(wire::Kind::message, 8)));
                  peer.scribble_on_mailbox(noise(32, 0));
                  peer.send_datagram_bytes(noise(20, 0));
              }),
              "");
}

} // namespace
} // namespace ibring::sim
