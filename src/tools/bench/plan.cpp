#include "tools/bench/plan.hpp"

#include "common/release.hpp"
#include "common/text.hpp"
#include "ibring/settings.hpp"

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <tuple>

namespace ibring::bench {
namespace {

constexpr std::string_view default_sizes = "8,64,512,4k,16k,64k,256k,1m,4m";
constexpr std::size_t default_window = 64;
constexpr std::size_t default_window_bytes = 8 * mib;
constexpr std::size_t halo_neighbours = 6;

std::size_t parse_message_size(std::string_view text) {
    const auto size = parse_size(text);
    if (!size || *size > INT_MAX) {
        throw CLI::ValidationError(
            fmt::format("'{}' is not a message size below 2g; write it like 8, 4k or 16m", text));
    }
    return *size;
}

std::vector<std::size_t> parse_sizes(const std::string& list) {
    std::vector<std::size_t> sizes;
    for (const std::string_view item : split(list, ',')) {
        const std::size_t dots = item.find("..");
        const std::size_t first = parse_message_size(item.substr(0, dots));
        const std::size_t last =
            dots == std::string::npos ? first : parse_message_size(item.substr(dots + 2));
        if (last < first) {
            throw CLI::ValidationError(fmt::format("the range '{}' runs backwards", item));
        }
        for (std::size_t size = first; size <= last; size = std::max<std::size_t>(2 * size, 1)) {
            sizes.push_back(size);
        }
    }
    if (sizes.empty()) {
        throw CLI::ValidationError("a list of sizes is empty");
    }
    return sizes;
}

void add_cases(std::vector<Case>& cases, const Test& test, const std::string& sizes,
               const std::vector<std::size_t>& windows) {
    const std::vector<std::size_t> parsed = parse_sizes(sizes);
    if (test.traffic == Traffic::atomic) {
        cases.push_back({&test, sizeof(std::uint64_t), 1});
        return;
    }
    for (const std::size_t size : parsed) {
        if (!test.streams()) {
            cases.push_back({&test, size, test.traffic == Traffic::halo ? halo_neighbours : 1});
        } else if (windows.empty()) {
            const std::size_t fitting = default_window_bytes / std::max<std::size_t>(size, 1);
            cases.push_back({&test, size, std::clamp<std::size_t>(fitting, 2, default_window)});
        } else {
            for (const std::size_t window : windows) {
                cases.push_back({&test, size, window});
            }
        }
    }
}

std::vector<Case> make_cases(const std::vector<std::string>& requests, const std::string& sizes,
                             const std::vector<std::size_t>& windows) {
    std::vector<Case> cases;
    for (const std::string& request : requests) {
        const std::size_t colon = request.find(':');
        const std::string name = lower_case(request.substr(0, colon));
        const std::size_t before = cases.size();
        for (const Test& test : tests) {
            if (name == test.name || name == "all") {
                add_cases(cases, test, colon == std::string::npos ? sizes : request.substr(colon + 1),
                          windows);
            }
        }
        if (cases.size() == before) {
            throw CLI::ValidationError(fmt::format("there is no test '{}'", name));
        }
    }
    std::ranges::stable_sort(cases, {}, [](const Case& one) {
        return std::tuple(one.test->family, one.size, one.test->streams(), one.window);
    });
    return cases;
}

std::string epilogue() {
    std::string text = "Tests:\n";
    for (const Test& test : tests) {
        text += fmt::format("  {:<11}{}\n", test.name, test.help);
    }
    return text + "  all        each of these\n\n"
                  "Examples:\n"
                  "  ibring-run -n 2 ibring-bench\n"
                  "  ibring-run -n 2 ibring-bench --verify all --sizes 1..1m\n"
                  "  mpirun -n 2 ibring-bench latency:8,4k reused:4m fresh:8m --format json";
}

} // namespace

CommandLine parse_command_line(int argc, const char* const* argv, std::ostream& out, std::ostream& err) {
    Plan plan;
    std::vector<std::string> requests{"latency", "bandwidth"};
    std::string sizes{default_sizes};
    std::vector<std::size_t> windows;
    std::string format = "table";

    CLI::App app("Measures MPI messages and one-sided operations over any transport, between pairs of ranks.",
                 "ibring-bench");
    app.set_version_flag("--version", "ibring-bench " + release_name());
    app.footer(epilogue());
    app.add_option("test,--test", requests, "What to measure (default: latency bandwidth)")
        ->option_text("TEST[:SIZES] ...");
    app.add_option("-s,--sizes", sizes, fmt::format("Message sizes; 1k..8k doubles (default: {})", sizes))
        ->option_text("SIZES");
    app.add_option("-w,--window", windows, "Messages in flight in a stream (default: 64, fewer above 128k)")
        ->option_text("N[,N...]")
        ->delimiter(',')
        ->allow_extra_args(false)
        ->check(CLI::Range(1, 1 << 20));
    app.add_option("-t,--time", plan.seconds, "Time for each test at each size (default: 0.1)")
        ->option_text("SECONDS");
    app.add_flag("--verify", plan.verify, "Check every byte of every message; the timings include the check");
    app.add_flag("--counters", plan.counters, "Report ibring's counters per message");
    app.add_option("-f,--format", format, "table, csv or json (default: table)")
        ->option_text("FORMAT")
        ->transform(CLI::IsMember({"table", "csv", "json"}, CLI::ignore_case));
    app.add_option("-o,--output", plan.output, "Write to this file, on rank 0's host")->option_text("FILE");
    app.add_flag("--instructions", plan.instructions,
                 "Time nothing: mark single 8-byte sends and waits for callgrind to count");
    app.add_flag("--turns", plan.turns,
                 "Sleep between tests, which every rank reads from its standard input");
    try {
        app.parse(argc, argv);
        if (!std::isfinite(plan.seconds) || plan.seconds < 0) {
            throw CLI::ValidationError("--time takes a number of seconds, zero or more");
        }
        if (plan.turns && format == "table") {
            throw CLI::ValidationError("--turns needs --format csv or json");
        }
        plan.cases = make_cases(requests, sizes, windows);
    } catch (const CLI::ParseError& error) {
        return {.status = app.exit(error, out, err) == 0 ? 0 : usage_status};
    }
    plan.format = format == "table" ? Format::table : format == "csv" ? Format::csv : Format::json;
    return {.plan = std::move(plan)};
}

Case parse_turn(const std::string& line) {
    const std::size_t space = line.find(' ');
    std::vector<std::size_t> windows;
    if (space != std::string::npos) {
        windows.push_back(std::max<std::size_t>(parse_message_size(line.substr(space + 1)), 1));
    }
    const std::vector<Case> cases = make_cases({line.substr(0, space)}, "", windows);
    if (cases.size() != 1) {
        throw CLI::ValidationError(fmt::format("a turn is one test at one size, not '{}'", line));
    }
    return cases.front();
}

} // namespace ibring::bench
