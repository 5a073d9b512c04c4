#include "tools/status/view.hpp"

#include <gmock/gmock.h>
#include <poll.h>
#include <sys/resource.h>

#include <thread>

namespace ibring::status {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

enum Doing { moving, polling, computing };

/// Two samples of one job, a second apart.
struct Scene {
    Scene& rank(std::uint64_t number, Doing doing, const std::vector<std::uint64_t>& awaited = {}) {
        RankReport report{.passes = 5, .away = 9000, .counters = {{"ring_sends", 1}}};
        for (const std::uint64_t peer : awaited) {
            report.waits.push_back({peer, peer >= 100 ? "far" : "", "a message", peer});
        }
        const SocketName name{.rank = number, .process = 70 + number};
        before.ranks[name] = {report};
        report.clock += 1000;
        report.passes += doing == computing ? 0 : 1;
        report.counters["ring_sends"] += doing == moving ? 1 : 0;
        after.ranks[name] = {report};
        return *this;
    }

    std::vector<std::string> verdict() {
        View view = compare(before, after);
        judge(view);
        return view.verdict;
    }

    Sample before;
    Sample after;
};

TEST(Verdict, FollowsWaitsToTheRankThatIsAway) {
    EXPECT_THAT(
        Scene()
            .rank(0, polling, {1})
            .rank(1, polling, {2})
            .rank(2, computing)
            .rank(3, polling)
            .rank(4, computing)
            .verdict(),
        ElementsAre("Ranks 0-1, 3 wait for rank 2 (process 72), which has been outside MPI for 9.0 s.",
                    StartsWith("Rank 3 waits for rank 4")));
}

TEST(Verdict, PointsToAnotherHost) {
    EXPECT_THAT(Scene().rank(0, polling, {1, 101}).rank(1, polling, {100}).rank(2, computing).verdict(),
                ElementsAre(StartsWith("Ranks 0-1 wait for rank 100 on far; run ibring-status")));
}

TEST(Verdict, FindsACircle) {
    EXPECT_THAT(Scene().rank(0, polling, {1}).rank(1, polling, {0}).rank(2, polling, {0}).verdict(),
                ElementsAre(StartsWith("Ranks 0-1 wait for each other")));
}

TEST(Verdict, IsCalmAboutAJobThatWorks) {
    EXPECT_THAT(Scene().rank(0, moving, {1}).rank(1, computing).rank(2, polling).verdict(),
                ElementsAre(StartsWith("Messages are moving")));
    EXPECT_THAT(Scene().rank(0, computing).rank(1, computing).verdict(),
                ElementsAre(StartsWith("Every rank here is outside")));
    Scene shared_memory = Scene().rank(0, polling, {1}).rank(1, polling, {0});
    ++shared_memory.after.ranks.begin()->second.report->waits[0].name;
    EXPECT_THAT(shared_memory.verdict(), ElementsAre(StartsWith("Nothing passes")));
}

TEST(Verdict, NamesThePortWhoseCountersRise) {
    Scene scene = Scene().rank(0, moving);
    scene.before.ports = {{"a:1", {{"packet_seq_err", 7}}}, {"b:1", {{"packet_seq_err", 7}}}};
    scene.after.ports = {{"a:1", {{"packet_seq_err", 7}}}, {"b:1", {{"packet_seq_err", 19}}}};
    EXPECT_THAT(scene.verdict(),
                ElementsAre(HasSubstr("port b:1 (packet_seq_err +12)"), StartsWith("Messages")));
}

/// What ibring-status makes of a rank that answers with these bytes, or not at all.
RankSample asking(const std::optional<std::string>& answer) {
    Listener listener(7);
    const std::jthread rank([&] {
        pollfd wait{listener.descriptor(), POLLIN, 0};
        if (answer && poll(&wait, 1, 60'000) == 1) {
            listener.accept();
            listener.answer(*answer);
        }
    });
    return take_sample({getpid()}, answer ? 60'000ms : 10ms)
        .ranks.at({geteuid(), 0, 7, static_cast<std::uint64_t>(getpid())});
}

TEST(Sample, SaysWhatIsWrongWithAnAnswer) {
    const std::string whole = encode({.release = "1", .host = "a\tb\n\x1b[2J", .waits = {{.what = "x"}}});
    EXPECT_EQ(asking(whole).report.value().host, R"(a\x09b\x0a\x1b[2J)");
    EXPECT_EQ(asking(whole).report.value().waits.size(), 1);
    EXPECT_THAT(asking(whole.substr(0, whole.size() - 6)).trouble, HasSubstr("half-written"));
    EXPECT_THAT(asking("ibring-status\t2\t9.\x1b\nnew things").trouble,
                HasSubstr(R"(another release, 9.\x1b)"));
    EXPECT_THAT(asking("ibring-status\t1\t1\nrank\th\tp\tx\nend\n").trouble, HasSubstr("malformed"));
    EXPECT_THAT(asking(std::nullopt).trouble, HasSubstr("does not answer"));
}

TEST(Listener, ListensOnAfterRunningOutOfDescriptors) {
    Listener listener(7);
    const auto ask = [](const OwnedDescriptor& asker) {
        sockaddr_un address{};
        const socklen_t length =
            SocketName{geteuid(), 0, 7, static_cast<std::uint64_t>(getpid())}.fill(address);
        return connect(asker.get(), reinterpret_cast<const sockaddr*>(&address), length) == 0;
    };
    const OwnedDescriptor first(socket(AF_UNIX, SOCK_STREAM, 0));
    ASSERT_TRUE(ask(first));
    rlimit usual{};
    getrlimit(RLIMIT_NOFILE, &usual);
    const rlimit full{static_cast<rlim_t>(first.get()) + 1, usual.rlim_max};
    setrlimit(RLIMIT_NOFILE, &full);
    listener.accept();
    setrlimit(RLIMIT_NOFILE, &usual);
    EXPECT_FALSE(listener.is_asked());

    const OwnedDescriptor second(socket(AF_UNIX, SOCK_STREAM, 0));
    ASSERT_TRUE(ask(second));
    listener.accept();
    EXPECT_TRUE(listener.is_asked());
}

TEST(Sample, HasOnlyTheRanksThatWereAskedFor) {
    const Listener listener(7);
    EXPECT_TRUE(take_sample({INT32_MAX}, 10ms).ranks.empty());
}

} // namespace
} // namespace ibring::status
