// The handshake, over a network that loses, repeats and delays as the test likes.
#include "fabric/verbs/connect/handshake.hpp"
#include "fabric/verbs/connect/lookups.hpp"
#include "fabric/verbs/shortage.hpp"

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
    std::map<PeerId, std::uint16_t> mtu_from{{1, 4096}, {2, 4096}}; ///< Larger packets are dropped.
};

/// A queue pair's number is its link's.
class Process final : public HandshakeDriver {
public:
    struct Joined {
        Attempt attempt;
        End other;
    };

    Process(Network& network, PeerId self, std::uint16_t version = wire_version,
            std::size_t max_links = SIZE_MAX)
        : handshakes(*this, self, version, 0, max_links), network_(network) {}

    void connect(PeerId peer) { handshakes.connect(peer, {}, paths); }
    [[nodiscard]] const Joined& newest() const { return joined.at(announced.back()); }

    Handshakes handshakes;
    Terms terms{4096, 256, 16, 1U << 30, 100};
    std::vector<Path> paths{Path{}};
    std::uint16_t unreachable_lid = 99;
    bool out_of_memory = false;
    Proof way_of_proof = Proof::padding;
    std::vector<Event::Kind> wanted;
    std::vector<Attempt> opened;
    std::set<LinkId> pending;
    std::map<LinkId, Joined> joined;
    std::vector<LinkId> announced;
    std::vector<std::string> failures;

private:
    End open(const Attempt& attempt) override {
        pending.insert(attempt.link);
        if (out_of_memory) {
            throw Shortage(Shortage::Kind::locked_memory, {"", "no memory", "add some"});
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
        if (way_of_proof != Proof::padding || !message.carries_terms() ||
            message.terms.mtu <= network_.mtu_from[message.from]) {
            network_.in_flight.push_back(decode_message(encode(message)).value());
        }
    }
    [[nodiscard]] Proof proof(const Attempt& /*attempt*/) const override { return way_of_proof; }
    void want(Event::Kind what) override { wanted.push_back(what); }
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
    explicit World(std::uint16_t high_version = wire_version, std::size_t high_links = SIZE_MAX)
        : high(network, 2, high_version, high_links) {}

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
    void settle() {
        do {
            deliver_all();
        } while (pass(10ms) || !network.in_flight.empty());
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
    EXPECT_THAT(high.wanted, ElementsAre(Event::Kind::memory_wanted));
}

TEST(Handshakes, TheMtuIsTheLargestThatPassesBothWays) {
    for (const PeerId narrow : {1U, 2U}) {
        World world;
        world.network.mtu_from[narrow] = 1500;
        world.low.connect(2);
        world.high.connect(1);
        world.settle();
        world.expect_linked();
        EXPECT_LT(world.network.now, 1s);
        EXPECT_EQ(world.low.announced.size(), 1U);
        EXPECT_EQ(world.low.newest().other.terms, (Terms{1024, 256, 16, 1U << 30, 100, true}));
        EXPECT_EQ(world.high.newest().other.terms, world.low.newest().other.terms);
    }
}

TEST_F(Handshake, APeerThatAnswersLateIsNoReasonForASmallerMtu) {
    low.connect(2);
    while (network.now < 3s) {
        pass(10ms);
    }
    settle();
    expect_linked();
    EXPECT_EQ(low.newest().other.terms.mtu, 4096);
}

TEST_F(Handshake, ALinkThatFailsItsOwnProofIsNeverAnnounced) {
    low.way_of_proof = high.way_of_proof = HandshakeDriver::Proof::by_link;
    low.connect(2);
    deliver_all();
    low.handshakes.closed(low.opened.back().link);
    deliver_all();
    EXPECT_TRUE(low.announced.empty() && high.announced.empty() && low.failures.empty());
    low.handshakes.proved(low.opened.back().link);
    deliver_all();
    expect_linked();
    EXPECT_EQ(high.newest().other.terms, (Terms{2048, 256, 16, 1U << 30, 100, true}));
}

TEST(Handshakes, AtTheBoundOnlyAReplacementIsAccepted) {
    World world(wire_version, 1);
    auto& [network, low, high] = world;
    low.connect(2);
    world.deliver_all();
    low.handshakes.closed(low.announced.back());
    low.connect(2);
    world.deliver_all();
    ASSERT_EQ(high.announced.size(), 2U);
    high.handshakes.closed(high.announced[0]);

    low.handshakes.connect(2, {1, 1}, low.paths);
    world.deliver_all();
    EXPECT_THAT(low.failures, ElementsAre(HasSubstr("must close another link")));
    high.connect(7);
    EXPECT_THAT(high.failures, ElementsAre(HasSubstr("btl_ibring_max_links")));
    EXPECT_THAT(high.wanted, ElementsAre(Event::Kind::link_wanted, Event::Kind::link_wanted));

    high.handshakes.closed(high.announced[1]);
    low.handshakes.connect(2, {1, 1}, low.paths);
    world.deliver_all();
    EXPECT_EQ(high.announced.size(), 3U);
}

TEST_F(Handshake, PeersWithoutALinkAreForgotten) {
    for (PeerId silent = 10; silent < 20; ++silent) {
        low.connect(silent);
    }
    low.connect(2);
    settle();
    EXPECT_EQ(low.handshakes.routes_known(), 11U);
    pass(2 * Handshakes::memory_span);
    EXPECT_EQ(low.handshakes.routes_known(), 1U);
    low.handshakes.closed(low.announced.back());
    pass(1s);
    pass(2 * Handshakes::memory_span);
    EXPECT_EQ(low.handshakes.routes_known(), 0U);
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

TEST(Lookups, AnAddressThatKeepsFailingIsPausedForLonger) {
    const Gid dead{1};
    Lookups lookups(10s);
    Time now = 1s;
    for (const Time pause : {4s, 8s, 10s, 10s}) {
        lookups.note_failure(dead, now - 1s, now);
        now += pause;
        EXPECT_FALSE(lookups.allows(dead, now - 1ms));
        EXPECT_TRUE(lookups.allows(dead, now));
    }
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
    world.settle();
    if (with_closes && !world.high.announced.empty()) {
        world.high.handshakes.closed(world.high.announced.back());
    }
    world.high.connect(1);
    world.settle();
    // Nothing from the past may disturb the link.
    const std::size_t opened = world.low.opened.size() + world.high.opened.size();
    for (const Message& message : delayed) {
        world.deliver(message);
    }
    world.settle();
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
