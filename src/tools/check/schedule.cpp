#include "tools/check/schedule.hpp"

#include <algorithm>
#include <set>

namespace ibring::check {
namespace {

constexpr unsigned most_tests = 4;
constexpr unsigned most_tests_of_a_fault = 2;
/// A port that is still bad on this many retested paths needs no more proof.
constexpr std::size_t paths_that_convict = 8;

} // namespace

std::vector<Round> all_pairs(const std::vector<std::size_t>& hosts) {
    // The circle method: an odd number of places turn, and each round leaves out one, which meets the rest.
    const std::size_t turning = hosts.size() < 2 ? 0 : (hosts.size() - 1) | 1;
    std::vector<Round> rounds(turning);
    for (std::size_t round = 0; round < turning; ++round) {
        for (std::size_t step = 0; step <= turning / 2; ++step) {
            const std::size_t first = (round + step) % turning;
            const std::size_t second = step == 0 ? turning : (round + turning - step) % turning;
            if (second < hosts.size()) {
                rounds[round].emplace_back(std::minmax(hosts[first], hosts[second]));
            }
        }
    }
    return rounds;
}

Round next_retests(const Results& results, const Criteria& criteria) {
    const Yardstick yardstick(results.measurements, criteria);
    std::map<std::pair<std::size_t, std::string>, std::size_t> confirmed;
    std::vector<const Measurement*> suspects;
    for (const Measurement& path : results.measurements) {
        if (yardstick.complaint(path).empty()) {
            continue;
        }
        if (path.tests < (path.fault.empty() ? most_tests : most_tests_of_a_fault)) {
            suspects.push_back(&path);
        } else {
            ++confirmed[{path.reader, path.reader_port}];
            ++confirmed[{path.source, path.source_port}];
        }
    }
    Round round;
    std::set<std::size_t> busy;
    for (const Measurement* path : suspects) {
        const bool proven = std::max(confirmed[{path->reader, path->reader_port}],
                                     confirmed[{path->source, path->source_port}]) >= paths_that_convict;
        if (!proven && !busy.contains(path->reader) && !busy.contains(path->source) &&
            round.size() <= results.hosts.size() / 16) {
            round.emplace_back(std::minmax(path->reader, path->source));
            busy.insert({path->reader, path->source});
        }
    }
    return round;
}

void merge_retest(std::vector<Measurement>& measurements, std::pair<std::size_t, std::size_t> pair,
                  const std::vector<Measurement>& again) {
    for (Measurement& path : measurements) {
        if (std::pair<std::size_t, std::size_t>(std::minmax(path.reader, path.source)) != pair) {
            continue;
        }
        ++path.tests;
        const auto found = std::ranges::find_if(again, [&](const Measurement& other) {
            return other.reader == path.reader && other.reader_port == path.reader_port &&
                   other.source_port == path.source_port;
        });
        if (found == again.end()) {
            continue;
        }
        if (path.fault.empty()) {
            path.fault = found->fault;
        } else if (found->fault.empty() && path.tests == 2) {
            path.fault += ", though a second test passed";
        }
        if (found->gbits > 0) {
            path.latency_us =
                path.gbits > 0 ? std::min(path.latency_us, found->latency_us) : found->latency_us;
            path.gbits = std::max(path.gbits, found->gbits);
        }
    }
}

} // namespace ibring::check
