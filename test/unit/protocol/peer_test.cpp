// The scheduler and a peer's routes, each alone.
#include "protocol/peer/routes.hpp"
#include "protocol/peer/scheduler.hpp"
#include "unit/protocol/bench.hpp"

#include <gmock/gmock.h>

namespace ibring {
namespace {

using namespace std::chrono_literals;

TEST(Schedulers, ServeWaitersInOrderOnceEachAndOnlyForWhatIsAvailable) {
    Scheduler scheduler;
    std::array<Scheduler::Entry, 3> entries;
    scheduler.wait_for(entries[0], {Resource::large_buffers, 1});
    for (const std::size_t index : {2, 1, 2}) {
        scheduler.wait_for(entries[index], {Resource::small_buffers, 1});
    }
    const auto small_only = [](Blocked wanted) {
        return wanted.on == Resource::small_buffers && wanted.rail == 1;
    };
    EXPECT_EQ(scheduler.next_served(small_only), &entries[2]);
    EXPECT_EQ(scheduler.next_served(small_only), &entries[1]);
    EXPECT_EQ(scheduler.next_served(small_only), nullptr);
    scheduler.cancel_waits(entries[0]);
    EXPECT_FALSE(scheduler.has_waiters());
}

TEST(Schedulers, KeepTheEarliestDeadlineAndForgetADestroyedEntry) {
    Scheduler scheduler;
    Scheduler::Entry entry;
    {
        Scheduler::Entry brief;
        scheduler.set_timer(brief, 1ms);
        scheduler.wake(brief);
    }
    for (const Time deadline : {5ms, 3ms, 9ms}) {
        scheduler.set_timer(entry, deadline);
    }
    EXPECT_FALSE(scheduler.has_ready());
    EXPECT_EQ(scheduler.next_expired(2ms), nullptr);
    EXPECT_EQ(scheduler.next_expired(3ms), &entry);
    EXPECT_FALSE(scheduler.next_deadline());
}

class TwoRoutes : public testing::Test {
protected:
    void learn() { ASSERT_TRUE(routes.learn({}, {})); }
    /// The ports of the attempts that this makes, as two digits each.
    std::vector<int> connect(bool has_link) {
        bench.fabric.attempts.clear();
        EXPECT_FALSE(routes.connect(LinkBudget::Need::required, has_link));
        std::vector<int> ports;
        ports.reserve(bench.fabric.attempts.size());
        for (const Route route : bench.fabric.attempts) {
            ports.push_back(10 * route.local + route.remote);
        }
        return ports;
    }

    Bench bench;
    Rails rails{bench.context};
    LinkBudget budget{64, rails};
    Routes routes{bench.context, rails, budget, bench.peer};
};

TEST_F(TwoRoutes, TheNearestIsEnoughUntilItFailsAndThenSparesAreTriedToo) {
    bench.fabric.routes_to_all.push_back({.local = 0, .remote = 1, .spare = true});
    learn();
    EXPECT_THAT(connect(false), testing::ElementsAre(0));
    EXPECT_THAT(connect(false), testing::IsEmpty());
    routes.note_refused({0, 0}, false);
    EXPECT_THAT(connect(false), testing::UnorderedElementsAre(0, 11, 1));
}

TEST_F(TwoRoutes, ABenchedRouteIsTriedAtOnceIfNoOtherHasALink) {
    learn();
    routes.note_connected({1, 1});
    for (int failures = 0; failures < 5; ++failures) {
        routes.note_lost({0, 0}, 1s);
    }
    bench.fabric.time += 3s;
    EXPECT_THAT(connect(true), testing::IsEmpty());
    EXPECT_EQ(routes.next_attempt(true), bench.fabric.time + 1s);
    EXPECT_THAT(connect(false), testing::ElementsAre(0));
}

TEST_F(TwoRoutes, ARequiredLinkWaitsForTheBudgetAndAFasterOneDoesNot) {
    learn();
    std::vector<LinkBudget::Attempt> others;
    while (budget.has_room()) {
        others.emplace_back(budget);
    }
    EXPECT_EQ(routes.connect(LinkBudget::Need::required, false).on, Resource::link_budget);
    EXPECT_FALSE(routes.connect(LinkBudget::Need::faster, false));
    EXPECT_FALSE(routes.is_connecting());
}

} // namespace
} // namespace ibring
