#include "tools/check/reports.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace ibring::check {
namespace {

/// A port's paths, in both directions.
struct PortPaths {
    std::vector<double> latencies;
    std::vector<double> bandwidths;
    std::size_t all = 0;
    std::size_t bad = 0;
};

std::string number(double value) {
    return value > 0 ? fmt::format("{:.2f}", value) : "-";
}

} // namespace

std::string summary(const Results& results, const Verdict& verdict) {
    const std::size_t faults = verdict.faults();
    const std::string scope =
        fmt::format("{} paths between {} hosts", results.measurements.size(), results.hosts.size());
    return faults == 0
               ? fmt::format("PASSED: all {} are sound.", scope)
               : fmt::format("FAILED: {} {} among {}.", faults, faults == 1 ? "fault" : "faults", scope);
}

std::string as_table(const Results& results, const Verdict& verdict) {
    std::map<std::pair<std::size_t, std::string>, PortPaths> by_port;
    for (const Measurement& path : results.measurements) {
        const bool bad = !verdict.yardstick.complaint(path).empty();
        for (PortPaths* port :
             {&by_port[{path.reader, path.reader_port}], &by_port[{path.source, path.source_port}]}) {
            ++port->all;
            port->bad += bad ? 1 : 0;
            if (path.gbits > 0) {
                port->latencies.push_back(path.latency_us);
                port->bandwidths.push_back(path.gbits);
            }
        }
    }
    std::size_t host_width = 4;
    std::size_t port_width = 4;
    for (const auto& [end, paths] : by_port) {
        host_width = std::max(host_width, results.hosts[end.first].name.size());
        port_width = std::max(port_width, end.second.size());
    }
    std::string text;
    const auto row = [&](std::string_view host, std::string_view port, const auto&... cells) {
        text += fmt::format("{:<{}}  {:<{}}", host, host_width, port, port_width);
        text += fmt::format("{:>6}{:>6}{:>12}{:>9}{:>9}{:>11}  {}", cells...);
        text.erase(text.find_last_not_of(' ') + 1);
        text += '\n';
    };
    row("", "", "link", "", "round trip", "median", "lowest", "", "");
    row("host", "port", "Gb/s", "MTU", "median us", "Gb/s", "Gb/s", "bad paths", "error counters");
    for (std::size_t index = 0; index < results.hosts.size(); ++index) {
        const Host& host = results.hosts[index];
        if (host.ports.empty()) {
            row(host.name, "-", "-", "-", "-", "-", "-", "-", "");
        }
        for (const Port& port : host.ports) {
            const PortPaths& paths = by_port[{index, port.name}];
            row(host.name, port.name, fmt::format("{:g}", port.megabits / 1e3), port.mtu,
                number(quantile(paths.latencies, 0.5)), number(quantile(paths.bandwidths, 0.5)),
                number(quantile(paths.bandwidths, 0)), fmt::format("{} of {}", paths.bad, paths.all),
                tools::as_text(port.errors));
        }
    }
    text += '\n';
    for (const Finding& finding : verdict.findings) {
        text +=
            fmt::format("{}  {}: {}.\n", finding.is_fault ? "FAULT" : "note ", finding.subject, finding.what);
    }
    return text + summary(results, verdict) + '\n';
}

} // namespace ibring::check
