#include "tools/bench/payload.hpp"
#include "tools/bench/report.hpp"

#include <gmock/gmock.h>

#include <numeric>
#include <sstream>

namespace ibring::bench {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

CommandLine parse(std::vector<const char*> words, std::string* said = nullptr) {
    words.insert(words.begin(), "ibring-bench");
    std::ostringstream out;
    CommandLine line = parse_command_line(static_cast<int>(words.size()), words.data(), out, out);
    if (said != nullptr) {
        *said = out.str();
    }
    return line;
}

std::vector<std::string> cases_of(const std::vector<const char*>& words) {
    std::vector<std::string> found;
    const Plan plan = parse(words).plan.value();
    found.reserve(plan.cases.size());
    for (const Case& one : plan.cases) {
        found.push_back(std::string(one.test->name) + " " + std::to_string(one.size) + "x" +
                        std::to_string(one.window));
    }
    return found;
}

/// What `make_report` prints when every case takes 2 microseconds a message.
std::string printed(decltype(make_csv_report) make_report, const std::vector<const char*>& words,
                    const Job& job) {
    const Plan plan = parse(words).plan.value();
    std::ostringstream out;
    const auto report = make_report(plan, job, out);
    for (const Case& one : plan.cases) {
        report->add({.what = one,
                     .samples = 1,
                     .messages = 2,
                     .seconds = Spread::of({2e-6}),
                     .messages_per_second = 5e5,
                     .slowest = {2e-6, 0}});
    }
    report->finish();
    return out.str();
}

TEST(BenchPlan, ExpandsSizesAndWindows) {
    EXPECT_THAT(
        cases_of({"fresh:8M", "Latency:0..2,1k"}),
        ElementsAre("latency 0x1", "latency 1x1", "latency 2x1", "latency 1024x1", "fresh 8388608x1"));
    EXPECT_THAT(cases_of({"-w", "4,16", "two-way", "-s", "8"}), ElementsAre("two-way 8x4", "two-way 8x16"));
    EXPECT_THAT(cases_of({"rate:8,1m,1g"}), ElementsAre("rate 8x64", "rate 1048576x8", "rate 1073741824x2"));
    EXPECT_THAT(cases_of({"atomic", "halo", "-s", "1,2"}), ElementsAre("halo 1x6", "halo 2x6", "atomic 8x1"));
    EXPECT_EQ(cases_of({"all:8"}).size(), tests.size());
}

TEST(BenchPlan, RefusesNonsense) {
    for (const char* word : {"latncy", "latency:", "latency:2g", "latency:-1", "latency:8..4", "--window=0",
                             "--time=-1", "--time=nan", "--format=xml"}) {
        std::string said;
        const CommandLine line = parse({word}, &said);
        EXPECT_FALSE(line.plan) << word;
        EXPECT_EQ(line.status, usage_status) << word;
        EXPECT_THAT(said, HasSubstr("--help"));
    }
}

TEST(BenchPayload, FindsAnyWrongByte) {
    std::vector<std::byte> message(27);
    for (std::size_t wrong = 0; wrong < message.size(); ++wrong) {
        fill(message, 7);
        EXPECT_EQ(first_wrong_byte(message, 7), std::nullopt);
        EXPECT_EQ(first_wrong_byte(message, 8), 0U);
        message[wrong] ^= std::byte{1};
        EXPECT_EQ(first_wrong_byte(message, 7), wrong);

        spoil(message, 7);
        fill(std::span(message).first(wrong), 7);
        EXPECT_EQ(first_wrong_byte(message, 7), wrong) << "a message cut short";
    }
}

TEST(BenchSpread, TakesNearestRanks) {
    std::vector<double> samples(200);
    std::iota(samples.rbegin(), samples.rend(), 1.0);
    EXPECT_THAT(Spread::of(samples), testing::FieldsAre(1, 100, 100.5, 198, 200));
    EXPECT_THAT(Spread::of({3}), testing::FieldsAre(3, 3, 3, 3, 3));
}

TEST(BenchReport, TableHasARowForEachSizeAndWindow) {
    const Job job{"MPI", 2, {"a", "b"}, false, "", {"pml/ucx"}};
    EXPECT_EQ(printed(make_table_report, {"latency:8,4k", "bandwidth:4k", "--window=2,4"}, job),
              "Transport: NOT ibring (loaded: pml/ucx)\n"
              "MPI, 2 ranks, between a and b\n\n"
              "     size     latency     latency   bandwidth  window\n"
              "            median us      99% us        MB/s\n"
              "      8 B        2.00        2.00           -\n"
              "    4 KiB        2.00        2.00        2048       2\n"
              "    4 KiB           -           -        2048       4\n");
}

TEST(BenchReport, CsvAndJsonCarryTheFormatVersion) {
    const Job job{"MPI", 2, {"a", "a"}, true, "verbs"};
    EXPECT_EQ(printed(make_csv_report, {"rate:8"}, job),
              "format_version,transport,verified,test,size,window,samples,messages,min_us,median_us,mean_us,"
              "p99_us,max_us,megabytes_per_second,messages_per_second,slowest_pair,slowest_median_us\n"
              "1,ibring,false,rate,8,64,1,2,2.0,2.0,2.0,2.0,2.0,4.0,500000.0,0,2.0\n");
    EXPECT_THAT(printed(make_json_report, {"rate:8"}, job),
                testing::AllOf(HasSubstr(R"("format_version": 1,)"), HasSubstr(R"("median_us": 2.0,)")));
}

} // namespace
} // namespace ibring::bench
