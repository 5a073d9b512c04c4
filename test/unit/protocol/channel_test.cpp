// A link, a send queue and a receive queue, each alone on a fabric that takes notes.
#include "protocol/channel/link.hpp"
#include "protocol/channel/receive_queue.hpp"
#include "unit/protocol/bench.hpp"

#include <gmock/gmock.h>

namespace ibring {
namespace {

struct NotedRequest final : RdmaRequest {
    void on_end(bool has_landed) override { landed = has_landed; }
    std::optional<bool> landed;
};

class OneLink : public testing::Test {
protected:
    OneLink() {
        link.provide_receives();
        link.introduce(2);
        speak();
        const wire::Hello hello{4096, 1, 2, 2, 0};
        std::array<std::byte, sizeof hello + 8> record{};
        std::memcpy(record.data(), &hello, sizeof hello);
        EXPECT_TRUE(link.take_hello(record));
        bench.fabric.posts.clear();
    }
    ~OneLink() override {
        if (link.state() != Link::State::closed) {
            link.disconnect();
        }
    }

    Blocked send(Urgency urgency) {
        SentCopy copy;
        return link.send({wire::Kind::reply, {}, urgency}, {}, copy);
    }
    void speak() {
        bool told = false;
        EXPECT_FALSE(link.speak({}, told));
    }
    void complete(std::size_t post) {
        link.complete({bench.fabric.posts[post].work.id, 1, 0, WorkStatus::ok}, ended);
        tell_owners();
    }
    void tell_owners() {
        while (!ended.empty()) {
            ended.tell_next();
        }
    }

    Bench bench;
    RailPools pools{bench.context, 0};
    RingTable rings;
    EndedRequests ended;
    std::array<NotedRequest, 3> requests;
    std::array<std::byte, 8> word{};
    Buffer buffer{word.data(), 8};
    Link link{bench.context,
              pools,
              rings,
              bench.peer,
              {.link = 1, .traits = {.max_inline = 256, .send_depth = 16, .max_transfer = 1 << 20}},
              pools.lease_mailbox()};
};

TEST_F(OneLink, ControlRecordsHaveCreditsThatDataCannotTake) {
    ASSERT_EQ(link.state(), Link::State::open);
    EXPECT_FALSE(send(Urgency::data)); // The hello has taken the other.
    EXPECT_EQ(send(Urgency::data).on, Resource::credits);
    EXPECT_FALSE(send(Urgency::control));
    EXPECT_FALSE(send(Urgency::control));
    EXPECT_EQ(send(Urgency::control).on, Resource::credits);
    EXPECT_FALSE(link.note_credits(5));
    EXPECT_TRUE(link.note_credits(3));
    EXPECT_FALSE(send(Urgency::data));
}

TEST_F(OneLink, ALaterCompletionDoesNotVouchForARead) {
    link.get(buffer, 0, {}, requests[0]);
    link.put(buffer, 0, {}, requests[1], false);
    complete(1);
    EXPECT_FALSE(requests[0].landed || requests[1].landed);
    complete(0);
    EXPECT_EQ(requests[0].landed, true);
    EXPECT_EQ(requests[1].landed, true);
}

TEST_F(OneLink, PutsBehindAProofShareTheNextAndAreLostWithTheLink) {
    for (NotedRequest& request : requests) {
        link.put(buffer, 0, {}, request, true);
    }
    complete(1);
    EXPECT_EQ(bench.fabric.verbs(), "wrwwr");
    EXPECT_EQ(requests[0].landed, true);
    link.disconnect();
    link.abandon(ended);
    tell_owners();
    EXPECT_EQ(requests[1].landed, false);
    EXPECT_EQ(requests[2].landed, false);
}

TEST_F(OneLink, SaysCloseOnlyOnceItsAtomicsAreOver) {
    link.atomic(buffer, 0, {}, {}, requests[0]);
    link.begin_draining();
    link.take_close();
    speak();
    EXPECT_EQ(link.state(), Link::State::draining);
    complete(0);
    speak();
    EXPECT_EQ(link.state(), Link::State::closing);
    EXPECT_EQ(bench.fabric.verbs(), "ass");
    link.take_close_ack();
    EXPECT_FALSE(link.has_finished_closing());
    complete(2);
    EXPECT_TRUE(link.has_finished_closing());
}

TEST(ReceiveQueues, DoubleWithABurstAndGiveTheMemoryBack) {
    Bench bench;
    RailPools pools(bench.context, 0);
    ReceiveQueue queue(bench.fabric, 0, ReceiveQueue::For::links, pools.receives());
    const std::uint64_t pinned = bench.rig.counters.pinned_bytes;
    const auto arrive = [&](bool drained, bool is_filler = false) {
        auto* fragment = reinterpret_cast<Fragment*>(bench.fabric.receives.front().id);
        bench.fabric.receives.pop_front();
        queue.note_arrival(is_filler);
        queue.follow_traffic(256, drained);
        queue.repost(Lease::reclaim(fragment));
    };
    for (int message = 0; message < 200; ++message) {
        arrive(message == 199);
    }
    EXPECT_EQ(bench.fabric.receives.size(), 256);
    queue.review();
    queue.review();
    while (queue.surplus() != 0) {
        for (std::size_t left = queue.fillers(); left != 0; --left) {
            arrive(left == 1, true);
        }
    }
    queue.review();
    EXPECT_EQ(bench.fabric.receives.size(), bench.settings.receive_buffers_min);
    EXPECT_EQ(bench.rig.counters.pinned_bytes, pinned);
}

} // namespace
} // namespace ibring
