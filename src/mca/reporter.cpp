#include "mca/reporter.hpp"

#include "mca/opal.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>

namespace ibring::mca {
namespace {

void write_out(const std::string& text) {
    std::fwrite(text.data(), 1, text.size(), stderr);
    std::fflush(stderr);
}

} // namespace

Reporter Reporter::of_this_process() {
    return {opal_process_info.nodename != nullptr ? opal_process_info.nodename : "an unknown host",
            opal_proc_local_get()->proc_name.vpid};
}

void Reporter::print(std::string_view severity, const Error& error) const {
    write_out(fmt::format("ibring: {} on {}, rank {}: {}.\n  Remedy: {}.\n", severity, host, rank,
                          error.device_and_cause(), error.remedy()));
}

Log Reporter::log(std::size_t verbose) const {
    return {
        .verbosity = static_cast<Verbosity>(std::min(verbose, static_cast<std::size_t>(Verbosity::records))),
        .write =
            [*this](std::string_view line) {
                write_out(fmt::format("ibring[{}:{}] {}\n", host, rank, line));
            },
        .warn = [*this](const Error& error) { warning(error); },
    };
}

void Reporter::stats(std::string_view setup, const Counters& counters) const {
    std::string line = fmt::format("btl=ibring rank={} {} host={}", rank, setup, host);
    for (const CounterInfo& counter : counter_table) {
        line += fmt::format(" {}={}", counter.name, counters.*counter.field);
    }
    write_out(line + '\n');
}

Error as_error(const std::exception& exception) {
    if (const auto* error = dynamic_cast<const Error*>(&exception)) {
        return *error;
    }
    if (dynamic_cast<const std::bad_alloc*>(&exception) != nullptr) {
        return {"", "the process is out of memory",
                "give the job more memory, or run fewer ranks on this host"};
    }
    return {"", fmt::format("internal error: {}", exception.what()),
            "report this as a bug, with the output of ibring-info"};
}

} // namespace ibring::mca
