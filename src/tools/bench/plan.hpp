// What ibring-bench can measure, and what the command line asked for.
#pragma once

#include <array>
#include <cstddef>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ibring::bench {

enum class Traffic { ping_pong, fresh_ping_pong, one_way_stream, two_way_stream };

/// The figure that the table shows; CSV and JSON hold them all.
enum class Figure { latency, bandwidth, rate };

struct Test {
    std::string_view name;
    Traffic traffic;
    Figure figure;
    std::string_view help;

    [[nodiscard]] bool streams() const {
        return traffic == Traffic::one_way_stream || traffic == Traffic::two_way_stream;
    }
};

inline constexpr std::array tests = {
    Test{"latency", Traffic::ping_pong, Figure::latency, "half a round trip: median and 99th percentile"},
    Test{"bandwidth", Traffic::one_way_stream, Figure::bandwidth, "a one-way stream"},
    Test{"two-way", Traffic::two_way_stream, Figure::bandwidth, "a stream each way at once, summed"},
    Test{"rate", Traffic::one_way_stream, Figure::rate, "a one-way stream, in messages per second"},
    Test{"reused", Traffic::ping_pong, Figure::bandwidth, "one message at a time, from the same buffers"},
    Test{"fresh", Traffic::fresh_ping_pong, Figure::bandwidth, "one message at a time, from new mappings"},
};

struct Case {
    const Test* test;
    std::size_t size;
    std::size_t window; ///< Messages in flight each way; 1 for a ping-pong.

    bool operator==(const Case&) const = default;
};

enum class Format { table, csv, json };

struct Plan {
    std::vector<Case> cases; ///< By size, then by window.
    double seconds = 0.1;    ///< For each case.
    bool verify = false;
    bool counters = false;
    bool instructions = false;
    bool turns = false; ///< The cases come from standard input.
    Format format = Format::table;
    std::string output; ///< Empty: standard output.
};

inline constexpr int usage_status = 2;

/// Without a plan the program is done, with this status: it printed help, its version or a complaint.
struct CommandLine {
    std::optional<Plan> plan;
    int status = 0;
};

CommandLine parse_command_line(int argc, const char* const* argv, std::ostream& out, std::ostream& err);

/// Reads "TEST:SIZE" or "TEST:SIZE WINDOW". Throws if the line is neither.
Case parse_turn(const std::string& line);

} // namespace ibring::bench
