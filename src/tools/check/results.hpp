// What ibring-check learns, before it is judged or put into words.
#pragma once

#include "tools/port_counters.hpp"

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace ibring::check {

struct Port {
    std::string name;
    std::uint32_t megabits = 0;
    std::uint32_t mtu = 0;
    std::string firmware;
    tools::PortCounters errors; ///< The counters that rose during the check.
};

struct Host {
    std::string name;
    std::map<std::string, std::string> settings;   ///< All that should be alike on every host.
    std::vector<Port> ports;                       ///< Its rails.
    std::map<std::string, std::string> idle_ports; ///< The others, each with the reason.
    std::vector<std::string> troubles;             ///< What would stop a job here, or cost it a rail.
};

/// One host reads another's memory through one pair of ports.
struct Measurement {
    std::size_t reader = 0; ///< Indices into Results::hosts.
    std::size_t source = 0;
    std::string reader_port; ///< Both are empty if no ports of the two can be paired.
    std::string source_port;
    double latency_us = 0; ///< The round trip of a short read. 0 if nothing was measured.
    double gbits = 0;
    std::string fault; ///< Why the path is unfit, whatever its speed.
    unsigned tests = 1;

    /// The same for every pair of hosts that is cabled alike.
    [[nodiscard]] std::string rail() const {
        return reader_port == source_port
                   ? reader_port
                   : std::min(reader_port, source_port) + " with " + std::max(reader_port, source_port);
    }
};

struct Results {
    std::vector<Host> hosts;
    std::vector<Measurement> measurements;
};

struct Criteria {
    double tolerance = 30; ///< Per cent by which a path's bandwidth may fall short of its rail's usual one.
    double min_gbits = 0;
    double max_latency_us = 0; ///< 0 sets no limit.
    bool allow_differences = false;
};

} // namespace ibring::check
