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

/// What one timed round is.
enum class Traffic {
    ping_pong,
    one_way_stream,
    two_way_stream,
    halo,
    one_message,
    busy_sender,
    put,
    get,
    atomic
};

/// `two` has one for each way, and so has `fresh`. The others send and receive in the same one.
enum class Buffers { two, fresh, one, shared, strided, temporary };

/// The figure that the table shows; CSV and JSON hold them all.
enum class Figure { latency, time, bandwidth, rate };

/// Each has a table of its own.
enum class Family { basic, patterns, one_sided };

struct Test {
    std::string_view name;
    Family family;
    Traffic traffic;
    Buffers buffers;
    Figure figure;
    std::string_view help;

    [[nodiscard]] bool streams() const {
        return traffic == Traffic::one_way_stream || traffic == Traffic::two_way_stream;
    }
};

// clang-format off
inline constexpr std::array tests = {
    Test{"latency", Family::basic, Traffic::ping_pong, Buffers::two, Figure::latency,
         "half a round trip: median and 99th percentile"},
    Test{"bandwidth", Family::basic, Traffic::one_way_stream, Buffers::two, Figure::bandwidth,
         "a one-way stream"},
    Test{"two-way", Family::basic, Traffic::two_way_stream, Buffers::two, Figure::bandwidth,
         "a stream each way at once, summed"},
    Test{"rate", Family::basic, Traffic::one_way_stream, Buffers::two, Figure::rate,
         "a one-way stream, in messages per second"},
    Test{"reused", Family::basic, Traffic::ping_pong, Buffers::two, Figure::bandwidth,
         "one message at a time, from the same buffers"},
    Test{"fresh", Family::basic, Traffic::ping_pong, Buffers::fresh, Figure::bandwidth,
         "one message at a time, from new mappings"},
    Test{"echo", Family::patterns, Traffic::ping_pong, Buffers::one, Figure::time,
         "half a round trip, with one buffer for both ways"},
    Test{"shared", Family::patterns, Traffic::ping_pong, Buffers::shared, Figure::time,
         "the same in a MAP_SHARED buffer"},
    Test{"strided", Family::patterns, Traffic::ping_pong, Buffers::strided, Figure::time,
         "the same with a datatype that takes 512 bytes of every 1,024"},
    Test{"temporary", Family::patterns, Traffic::ping_pong, Buffers::temporary, Figure::time,
         "half of: map a buffer, make a round trip, unmap it"},
    Test{"single", Family::patterns, Traffic::one_message, Buffers::fresh, Figure::time,
         "one message between new mappings, and a barrier"},
    Test{"halo", Family::patterns, Traffic::halo, Buffers::two, Figure::time,
         "a twelfth of six messages each way at once"},
    Test{"overlap", Family::patterns, Traffic::busy_sender, Buffers::fresh, Figure::time,
         "the wait for a new buffer whose sender computes for 10 ms"},
    Test{"put", Family::one_sided, Traffic::put, Buffers::one, Figure::time, "MPI_Put and a flush"},
    Test{"get", Family::one_sided, Traffic::get, Buffers::one, Figure::time, "MPI_Get and a flush"},
    Test{"atomic", Family::one_sided, Traffic::atomic, Buffers::one, Figure::time,
         "MPI_Fetch_and_op and a flush; always 8 bytes"},
};
// clang-format on

struct Case {
    const Test* test;
    std::size_t size;
    std::size_t window; ///< Messages in flight each way; 1 for a ping-pong.

    [[nodiscard]] std::size_t messages_per_round() const {
        const bool both_ways = test->traffic == Traffic::ping_pong ||
                               test->traffic == Traffic::two_way_stream || test->traffic == Traffic::halo;
        return both_ways ? 2 * window : window;
    }

    bool operator==(const Case&) const = default;
};

enum class Format { table, csv, json };

struct Plan {
    std::vector<Case> cases; ///< By family, size and window.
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
