// Two streams, joined by a channel that the test works by hand.
#include "protocol/stream/outbox.hpp"

#include <gmock/gmock.h>

namespace ibring {
namespace {

using testing::ElementsAre;
using wire::Kind;
using wire::Lane;

class HandChannel final : public Channel {
public:
    [[nodiscard]] std::size_t longest_payload() const override { return 1000; }
    Blocked send(const Outgoing& record, const Acks& acks, SentCopy& /*copy*/) override {
        headers.push_back(record.header(acks, 0).header);
        record.payload.copy_to(payloads.emplace_back(record.payload.size()).data());
        return {};
    }

    [[nodiscard]] RecordView record(std::size_t index) const { return {headers[index], payloads[index]}; }
    [[nodiscard]] std::vector<std::uint32_t> sequences() const {
        std::vector<std::uint32_t> numbers(headers.size());
        std::ranges::transform(headers, numbers.begin(), &wire::Header::sequence);
        return numbers;
    }

    std::vector<wire::Header> headers;
    std::vector<std::vector<std::byte>> payloads;
};

class Streams : public testing::TestWithParam<std::uint32_t> {
protected:
    Streams() { sender.set_peer_window(4); }
    Blocked send(Kind kind) {
        return sender.send(channel, {kind, {}, kind == Kind::message ? Urgency::data : Urgency::control});
    }
    void fill_window() {
        for (int record = 0; record < 4; ++record) {
            ASSERT_FALSE(send(Kind::message));
        }
    }
    void arrive(std::size_t index) {
        receiver.keep(channel.headers[index].sequence, channel.record(index), Path::queue);
    }

    const std::uint32_t first = GetParam();
    Counters counters;
    HandChannel channel;
    Stream sender{Stream::Position::at(first), 4, counters};
    Stream receiver{Stream::Position::at(first), 4, counters};
};

TEST_P(Streams, AFullMessageWindowDoesNotHoldUpControlRecords) {
    fill_window();
    EXPECT_EQ(send(Kind::message).on, Resource::credits);
    EXPECT_FALSE(send(Kind::reply));
}

TEST_P(Streams, WhatHasLandedIsNotReplayedButCountsAgainstTheWindowUntilDelivered) {
    fill_window();
    for (const std::size_t index : {1, 0, 3, 1}) {
        arrive(index);
    }
    EXPECT_EQ(counters.duplicate_records, 1);
    EXPECT_TRUE(sender.note(receiver.acks()));
    EXPECT_TRUE(send(Kind::message));

    channel = {};
    std::uint64_t replayed = 0;
    sender.rewind();
    EXPECT_FALSE(sender.replay(channel, Lane::messages, replayed));
    EXPECT_THAT(channel.sequences(), ElementsAre(first + 2, first + 3));

    ASSERT_TRUE(receiver.take_kept(Lane::messages));
    receiver.begin_delivery();
    receiver.end_delivery();
    EXPECT_TRUE(sender.note(receiver.acks()));
    EXPECT_FALSE(send(Kind::message));
}

TEST_P(Streams, NothingIsReleasedWhileAnOuterCallbackRuns) {
    receiver.begin_delivery();
    receiver.begin_delivery();
    receiver.end_delivery();
    EXPECT_EQ(receiver.acks().released, first);
    receiver.end_delivery();
    EXPECT_EQ(receiver.acks().released, first + 2);
    EXPECT_TRUE(receiver.ack_is_due(Lane::messages));
}

TEST_P(Streams, StaleAndImpossibleAcknowledgementsChangeNothing) {
    fill_window();
    EXPECT_TRUE(sender.note({first + 2, first + 2, first}));
    EXPECT_FALSE(sender.note({first + 1, first + 5, first + 1}));
    EXPECT_EQ(sender.out(Lane::messages).retained().size(), 2);
}

TEST_P(Streams, AMessageIsCutEvenlyResumedAndJoined) {
    std::vector<std::byte> bytes(5500);
    std::ranges::generate(bytes, [next = 0]() mutable { return static_cast<std::byte>(++next % 251); });
    Message message;
    message.parts = {Bytes(bytes).first(14), Bytes(bytes).subspan(14)};
    Outbox outbox;
    OperationQueue finished;
    ASSERT_TRUE(outbox.send(sender, channel, message));
    outbox.push(message);
    sender.note({first + 4, first + 4, first});
    EXPECT_FALSE(outbox.flush_messages(sender, channel, finished));
    EXPECT_EQ(&finished.front(), &message);

    Reassembly reassembly;
    Reassembly::Buffer spare;
    ASSERT_EQ(channel.headers.size(), 6);
    for (std::size_t index = 0; index < 6; ++index) {
        EXPECT_EQ(channel.headers[index].kind, index < 5 ? Kind::message_part : Kind::message_end);
        EXPECT_NEAR(channel.headers[index].length, 5500.0 / 6, 80);
        EXPECT_TRUE(reassembly.append(channel.payloads[index], bytes.size(), spare));
    }
    EXPECT_EQ(reassembly.take(), bytes);
}

INSTANTIATE_TEST_SUITE_P(FromZeroAndAcrossAWrap, Streams, testing::Values(0, UINT32_MAX - 2));

} // namespace
} // namespace ibring
