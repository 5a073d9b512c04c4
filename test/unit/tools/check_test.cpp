#include "config/device_table.hpp"
#include "tools/check/messages.hpp"
#include "tools/check/reports.hpp"
#include "tools/check/schedule.hpp"
#include "tools/check/tuning.hpp"

#include <gmock/gmock.h>

#include <numeric>
#include <set>

namespace ibring::check {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

/// Hosts n0, n1 and so on, with the rails a and b. `spoil` may change each path.
Results cluster(std::size_t hosts, const std::function<void(Measurement&)>& spoil = [](Measurement&) {}) {
    Results results;
    for (std::size_t reader = 0; reader < hosts; ++reader) {
        results.hosts.push_back(
            {"n" + std::to_string(reader), {{"release", "1"}}, {{"a", 100'000, 4096}, {"b", 100'000, 4096}}});
        for (std::size_t source = 0; source < hosts; ++source) {
            for (const char* const port : {"a", "b"}) {
                if (source != reader) {
                    spoil(results.measurements.emplace_back(Measurement{
                        reader, source, port, port, 2.0, 90.0 + static_cast<double>(source % 5)}));
                }
            }
        }
    }
    return results;
}

std::vector<std::string> blamed(const Results& results, const Criteria& criteria = {}) {
    std::vector<std::string> subjects;
    for (const Finding& finding : judge(results, criteria).findings) {
        if (finding.is_fault) {
            subjects.push_back(finding.subject);
        }
    }
    return subjects;
}

bool touches(const Measurement& path, std::size_t host) {
    return path.reader == host || path.source == host;
}

TEST(Schedule, MeetsEveryPairOnceInTheFewestRounds) {
    for (std::size_t count = 2; count < 12; ++count) {
        std::vector<std::size_t> hosts(count);
        std::iota(hosts.begin(), hosts.end(), 5);
        std::set<std::pair<std::size_t, std::size_t>> met;
        const std::vector<Round> rounds = all_pairs(hosts);
        for (const Round& round : rounds) {
            std::set<std::size_t> busy;
            for (const auto& pair : round) {
                EXPECT_TRUE(pair.first < pair.second && met.insert(pair).second &&
                            busy.insert(pair.first).second && busy.insert(pair.second).second);
            }
        }
        EXPECT_EQ(met.size(), count * (count - 1) / 2);
        EXPECT_EQ(rounds.size(), count - 1 + count % 2);
    }
}

TEST(Schedule, RetestsAcquitNoiseAndStopEarlyAtABadPort) {
    Results results = cluster(40, [](Measurement& path) {
        path.gbits = touches(path, 7) && path.reader_port == "a" ? 20 : path.gbits;
    });
    const Results truth = results;
    results.measurements.back().gbits = 1;
    std::size_t retests = 0;
    for (Round round = next_retests(results, {}); !round.empty(); round = next_retests(results, {})) {
        for (const auto& pair : round) {
            std::vector<Measurement> again;
            std::ranges::copy_if(truth.measurements, std::back_inserter(again), [&](const Measurement& path) {
                return touches(path, pair.first) && touches(path, pair.second);
            });
            merge_retest(results.measurements, pair, again);
            ASSERT_LT(++retests, 20);
        }
    }
    EXPECT_THAT(blamed(results), ElementsAre("n7 a"));
}

TEST(Judgement, NamesTheSmallestCause) {
    const auto slow_where = [](std::size_t hosts, bool (*where)(const Measurement&)) {
        return blamed(cluster(hosts, [&](Measurement& path) { path.gbits = where(path) ? 30 : path.gbits; }));
    };
    EXPECT_THAT(blamed(cluster(6)), IsEmpty());
    for (const std::size_t hosts : {3, 4, 6}) {
        EXPECT_THAT(
            slow_where(hosts, [](const auto& path) { return touches(path, 1) && path.reader_port == "b"; }),
            ElementsAre("n1 b"));
        EXPECT_THAT(slow_where(hosts, [](const auto& path) { return path.source == 2; }), ElementsAre("n2"));
    }
    EXPECT_THAT(slow_where(6,
                           [](const auto& path) {
                               return touches(path, 1) && touches(path, 4) && path.reader_port == "a";
                           }),
                ElementsAre("n1 a and n4 a"));
    EXPECT_THAT(slow_where(8,
                           [](const auto& path) {
                               return (touches(path, 1) || touches(path, 5)) && path.reader_port == "a";
                           }),
                ElementsAre("n1 a", "n5 a"));
    EXPECT_THAT(blamed(cluster(4), {.min_gbits = 150}), ElementsAre("rail a", "rail b"));
    EXPECT_THAT(blamed(cluster(5,
                               [](Measurement& path) {
                                   path.latency_us *= touches(path, 3) && path.reader_port == "a" ? 9 : 1;
                               })),
                ElementsAre("n3 a"));
}

TEST(Judgement, NamesTheHostThatDiffers) {
    Results results = cluster(4);
    results.hosts[0].settings["release"] = "2";
    results.hosts[2].settings["btl_ibring_service_level"] = "3";
    results.hosts[3].ports[0].firmware = "newer";
    EXPECT_THAT(blamed(results), ElementsAre("n2", "n0"));
    EXPECT_THAT(as_table(results, judge(results, {})),
                AllOf(HasSubstr("n0: its release is 2, where 3 hosts have 1"),
                      HasSubstr("note   n3 a: its firmware")));
    EXPECT_THAT(blamed(results, {.allow_differences = true}), IsEmpty());
}

TEST(Reports, KeepAPeersTextAsText) {
    Results results = cluster(3);
    results.hosts[1].name = "<script>\"&\x1b[2J\xff";
    results.hosts[1].troubles = {"two\nlines"};
    results.hosts[1] = decode<Host>(encode(results.hosts[1])).value();
    const Verdict verdict = judge(results, {});
    EXPECT_THAT(as_table(results, verdict), HasSubstr(R"(<script>"&\x1b[2J\xff: two\x0alines)"));
    EXPECT_THAT(as_json(results, verdict), HasSubstr(R"("<script>\"&\\x1b[2J\\xff")"));
    EXPECT_THAT(as_svg(results, verdict),
                AllOf(HasSubstr("&#60;script&#62;&#34;&#38;\\x1b"), Not(HasSubstr("<script"))));
    EXPECT_FALSE(decode<Host>({0xa1, 0x61}));
    EXPECT_FALSE(decode<Host>(encode(Card{})));
}

TEST(Tuning, WritesAFileThatOverridesTheTable) {
    const Traits usual{0x2c9, 4119, "mlx5_core", "p", 50, 2, 80, {16'000, 0.06}, {8'000, 0.03}, 320};
    Traits slow_to_register = usual;
    slow_to_register.registering.fixed_ns = 200'000;
    EXPECT_EQ(best_chunk_size(usual), Settings().chunk_size);
    EXPECT_GT(best_chunk_size(slow_to_register), best_chunk_size(usual));

    Settings settings;
    DeviceTable table = DeviceTable::load(settings, "/nonexistent");
    table.add(as_device_file({usual}, "host\n[section]"), "tuned");
    table.apply(settings, {usual.vendor, usual.part, usual.driver}, {});
    EXPECT_THAT(table.warnings(), IsEmpty());
    EXPECT_EQ(settings.max_inline, 320);
    EXPECT_EQ(settings.chunk_size, best_chunk_size(usual));
}

} // namespace
} // namespace ibring::check
