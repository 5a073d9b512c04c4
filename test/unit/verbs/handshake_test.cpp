// The handshake, over a network that loses, repeats and delays as the test likes.
#include "fabric/verbs/connect/handshake.hpp"
#include "fabric/verbs/connect/lookups.hpp"

#include <gmock/gmock.h>

#include <deque>
#include <random>

namespace ibring::verbs {
namespace {

using namespace std::chrono_literals;
using Kind = Message::Kind;
using testing::ElementsAre;
using testing::HasSubstr;

struct Network {
    Time now{};
    std::deque<Message> in_flight;
};

/// A queue pair's number is its link's.
class Process final : HandshakeDriver {
public:
    struct Joined {
        Attempt attempt;
        End other;
    };

    Process(Network& network, PeerId self, std::uint16_t version = wire_version)
        : handshakes(*this, self, version, 0), network_(network) {}

    void connect(PeerId peer) { handshakes.connect(peer, {}, paths); }
    [[nodiscard]] const Joined& newest() const { return joined.at(announced.back()); }

    Handshakes handshakes;
    Terms terms{4096, 256, 16, 1U << 30, 100};
    std::vector<Path> paths{Path{}};
    std::uint16_t unreachable_lid = 99;
    bool out_of_memory = false;
    std::vector<Attempt> opened;
    std::set<LinkId> pending;
    std::map<LinkId, Joined> joined;
    std::vector<LinkId> announced;
    std::vector<std::string> failures;

private:
    End open(const Attempt& attempt) override {
        pending.insert(attempt.link);
        if (out_of_memory) {
            throw Error("", "no memory", "add some");
        }
        opened.push_back(attempt);
        return {attempt.link, terms};
    }
    void join(const Attempt& attempt, const End& other) override {
        EXPECT_TRUE(joined.emplace(attempt.link, Joined{attempt, other}).second);
    }
    std::uint32_t loop_back(const Attempt& /*attempt*/, const End& own) override { return own.queue_pair; }
    void send(const Attempt& attempt, const Message& message) override {
        if (attempt.path.lid == unreachable_lid) {
            throw Error("", "no route", "");
        }
        network_.in_flight.push_back(decode_message(encode(message)).value());
    }
    void announce(LinkId link) override {
        EXPECT_EQ(pending.erase(link), 1U);
        EXPECT_TRUE(joined.contains(link));
        announced.push_back(link);
    }
    void abandon(LinkId link) override { EXPECT_EQ(pending.erase(link), 1U); }
    void report_failure(const Attempt& /*attempt*/, const Failure& failure) override {
        failures.push_back(failure.cause + "; " + failure.remedy);
    }
    Time now() override { return network_.now; }

    Network& network_;
};

struct World {
    explicit World(std::uint16_t high_version = wire_version) : high(network, 2, high_version) {}

    Message take(std::size_t index = 0) {
        const Message message = network.in_flight.at(index);
        network.in_flight.erase(network.in_flight.begin() + static_cast<std::ptrdiff_t>(index));
        return message;
    }
    void deliver(const Message& message) { (message.to == 1 ? low : high).handshakes.receive(message, {}); }
    void deliver_all() {
        while (!network.in_flight.empty()) {
            deliver(take());
        }
    }
    /// True while either has something unfinished.
    bool pass(Time time) {
        network.now += time;
        const bool busy = low.handshakes.tick().has_value();
        return high.handshakes.tick().has_value() || busy;
    }
    void expect_linked() const {
        ASSERT_FALSE(low.announced.empty() || high.announced.empty());
        EXPECT_EQ(low.newest().attempt.name, high.newest().attempt.name);
        EXPECT_EQ(low.newest().other.queue_pair, high.announced.back());
        EXPECT_EQ(high.newest().other.queue_pair, low.announced.back());
        EXPECT_TRUE(low.pending.empty() && high.pending.empty());
    }

    Network network;
    Process low{network, 1};
    Process high;
};

struct Handshake : testing::Test, World {};

TEST_F(Handshake, BothEndsTakeTheSmallerOfEachLimit) {
    high.terms = {1024, 512, 4, 1U << 31, 10};
    low.connect(2);
    deliver_all();
    expect_linked();
    EXPECT_EQ(low.newest().other.terms, (Terms{1024, 256, 4, 1U << 30, 10}));
    EXPECT_EQ(high.newest().other.terms, low.newest().other.terms);
    low.connect(2);
    EXPECT_FALSE(pass(1s));
    EXPECT_TRUE(network.in_flight.empty());
}

TEST_F(Handshake, TheLowerRequestWinsAndTheLosersIsNotTakenForANewOne) {
    high.connect(1);
    const Message late = take();
    low.connect(2);
    deliver_all();
    deliver(late);
    EXPECT_EQ(take().kind, Kind::stale);
    expect_linked();
    EXPECT_TRUE(low.newest().attempt.initiator);
    EXPECT_EQ(low.opened.size(), 1U);
}

TEST_F(Handshake, ANewerRequestMakesANewLink) {
    low.connect(2);
    deliver_all();
    high.handshakes.closed(high.announced.back());
    high.connect(1);
    deliver_all();
    expect_linked();
    ASSERT_EQ(low.announced.size(), 2U);
    EXPECT_NE(low.joined.at(low.announced[0]).attempt.name, low.newest().attempt.name);
    low.handshakes.closed(low.announced[0]);
    low.connect(2);
    EXPECT_TRUE(network.in_flight.empty()) << "closing the old link leaves the new one open";
}

TEST_F(Handshake, TrafficStandsInForALostReady) {
    low.connect(2);
    deliver(take());
    deliver(take());
    EXPECT_EQ(take().kind, Kind::ready);
    EXPECT_TRUE(high.announced.empty());
    high.handshakes.confirm(*high.pending.begin());
    expect_linked();
}

TEST_F(Handshake, FailedAttemptsTakeThePathsInTurn) {
    low.paths = {{.lid = 99}, {.lid = 5}, {.lid = 6}};
    low.connect(2);
    EXPECT_EQ(low.opened.back().path.lid, 5) << "a path with no route is skipped at once";
    EXPECT_FALSE(pass(Handshakes::attempt_lifetime));
    EXPECT_THAT(low.failures, ElementsAre("the peer did not answer the handshake; "));
    low.connect(2);
    EXPECT_EQ(low.opened.back().path.lid, 6);
    deliver_all();
    expect_linked();
}

TEST_F(Handshake, AnAcceptorWithoutMemorySaysSo) {
    high.out_of_memory = true;
    low.connect(2);
    deliver_all();
    EXPECT_THAT(low.failures, ElementsAre(HasSubstr("ulimit -l")));
    EXPECT_TRUE(high.failures.empty() && high.pending.empty());
}

TEST_F(Handshake, AProcessLinksToItself) {
    low.connect(1);
    deliver_all();
    ASSERT_EQ(low.announced.size(), 1U);
    EXPECT_EQ(low.newest().other.queue_pair, low.announced[0]);
}

TEST_F(Handshake, RequestsTakeTurnsAndSilentPeersGiveUpTheirs) {
    const std::size_t limit = Handshakes::most_fresh_requests;
    for (PeerId silent = 10; silent < 10 + limit; ++silent) {
        low.connect(silent);
    }
    low.connect(2);
    low.connect(2);
    pass(1ms);
    EXPECT_EQ(low.opened.size(), limit);
    while (low.opened.size() == limit) {
        ASSERT_LT(network.now, 1s);
        pass(10ms);
    }
    pass(Handshakes::attempt_lifetime - 10ms);
    EXPECT_EQ(low.failures.size(), limit) << "the last one's time runs from its start";
    deliver_all();
    expect_linked();
    EXPECT_EQ(low.opened.size(), limit + 1);
}

TEST(Lookups, ASlowFailurePausesTheRailButNotThoseHeardSince) {
    const Gid dead{1};
    const Gid other{2};
    Lookups lookups;
    lookups.note_heard(other);
    lookups.note_failure(dead, 9s, 9s + 1ms);
    EXPECT_TRUE(lookups.allows(dead, 9s + 2ms)) << "a quick failure costs nothing";
    lookups.note_failure(dead, 9s, 10s);
    EXPECT_FALSE(lookups.allows(other, 11s));
    EXPECT_TRUE(lookups.allows(other, 13s));
    EXPECT_FALSE(lookups.allows(dead, 13s));
    EXPECT_TRUE(lookups.allows(dead, 14s));
    lookups.note_heard(dead);
    EXPECT_TRUE(lookups.allows(dead, 11s));
}

TEST(Handshakes, AnotherVersionIsRefusedWithBothNumbers) {
    World world(wire_version + 6);
    world.low.connect(2);
    world.deliver_all();
    EXPECT_THAT(world.low.failures, ElementsAre(HasSubstr("version " + std::to_string(wire_version + 6))));
    EXPECT_TRUE(world.high.opened.empty());
}

/// Plays the protocol's part too: it asks again after a failure, and may close a link.
void run_chaos(unsigned seed, bool with_closes) {
    std::mt19937 random(seed);
    World world;
    auto& in_flight = world.network.in_flight;
    std::vector<Message> delayed;
    for (int step = 0; step < 120; ++step) {
        const PeerId self = 1 + random() % 2;
        Process& process = self == 1 ? world.low : world.high;
        const auto choice = random() % 16;
        if (choice < 2) {
            process.connect(3 - self);
        } else if (choice < 4) {
            world.pass(with_closes && random() % 4 == 0 ? 3s : 30ms);
        } else if (choice == 4 && with_closes && !process.announced.empty()) {
            process.handshakes.closed(process.announced.back());
        } else if (choice == 5 && !delayed.empty()) {
            world.deliver(delayed[random() % delayed.size()]);
        } else if (!in_flight.empty()) {
            delayed.push_back(world.take(random() % in_flight.size()));
            if (choice > 9) {
                world.deliver(delayed.back());
            }
        }
    }
    const auto settle = [&] {
        do {
            world.deliver_all();
        } while (world.pass(100ms) || !in_flight.empty());
    };
    settle();
    if (with_closes && !world.high.announced.empty()) {
        world.high.handshakes.closed(world.high.announced.back());
    }
    world.high.connect(1);
    settle();
    // Nothing from the past may disturb the link.
    const std::size_t opened = world.low.opened.size() + world.high.opened.size();
    for (const Message& message : delayed) {
        world.deliver(message);
    }
    settle();
    world.expect_linked();
    EXPECT_EQ(world.low.opened.size() + world.high.opened.size(), opened);
    if (!with_closes) {
        EXPECT_EQ(world.low.announced.size(), 1U);
        EXPECT_EQ(world.high.announced.size(), 1U);
    }
}

TEST(Handshakes, SurviveLossRepetitionAndDelay) {
    for (unsigned seed = 0; seed < 4000 && !HasFailure(); ++seed) {
        SCOPED_TRACE(seed);
        run_chaos(seed, seed % 2 == 1);
    }
}

} // namespace
} // namespace ibring::verbs
