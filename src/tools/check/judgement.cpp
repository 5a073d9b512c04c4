#include "tools/check/judgement.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

namespace ibring::check {
namespace {

using Kind = Finding::Kind;
/// A host's index, and a port's name.
using End = std::pair<std::size_t, std::string>;
using Pair = std::pair<End, End>;

/// The complaints of pairs of ports, in either direction, and which are still to be explained.
class Blame {
public:
    Blame(const Results& results, const Yardstick& yardstick) : hosts_(results.hosts) {
        for (const Measurement& path : results.measurements) {
            const End reader{path.reader, path.reader_port};
            const End source{path.source, path.source_port};
            const Pair pair = std::minmax(reader, source);
            const auto [entry, is_new] = pairs_.try_emplace(pair, Entry{path.rail()});
            if (entry->second.complaint.empty()) {
                entry->second.complaint = yardstick.complaint(path);
            }
            if (is_new) {
                by_end_[reader].push_back(&entry->second);
                by_end_[source].push_back(&entry->second);
            }
        }
    }

    /// The fewest causes that explain every complaint.
    std::vector<Finding> assign() {
        blame_rails();
        blame_ports();
        for (const auto& [pair, entry] : pairs_) {
            if (entry.is_open()) {
                findings_.push_back({Kind::pair, hosts_[pair.first.first].name, pair.first.second,
                                     fmt::format("{} and {}", name(pair.first), name(pair.second)),
                                     entry.complaint});
            }
        }
        return findings_;
    }

private:
    struct Entry {
        std::string rail;
        std::string complaint;
        bool explained = false;

        [[nodiscard]] bool is_open() const { return !explained && !complaint.empty(); }
    };
    using Entries = std::vector<Entry*>;

    [[nodiscard]] std::string name(const End& end) const {
        return hosts_[end.first].name + (end.second.empty() ? "" : " ") + end.second;
    }

    /// Says what the open ones among these complain of, and closes them.
    static std::string explain(const Entries& entries) {
        const auto open = std::ranges::count_if(entries, &Entry::is_open);
        const std::string example = (*std::ranges::find_if(entries, &Entry::is_open))->complaint;
        for (Entry* entry : entries) {
            entry->explained = true;
        }
        return fmt::format("{} (in {} of {} pairs)", example, open, entries.size());
    }

    void blame_rails() {
        std::map<std::string, Entries> by_rail;
        std::map<std::string, std::map<End, std::size_t>> uses;
        for (auto& [pair, entry] : pairs_) {
            by_rail[entry.rail].push_back(&entry);
            ++uses[entry.rail][pair.first];
            ++uses[entry.rail][pair.second];
        }
        for (const auto& [rail, entries] : by_rail) {
            const std::size_t count = entries.size();
            const bool share_one_port =
                std::ranges::any_of(uses[rail], [&](const auto& use) { return use.second == count; });
            if (!rail.empty() && !share_one_port && std::ranges::all_of(entries, &Entry::is_open)) {
                findings_.push_back({Kind::rail, "", rail, "rail " + rail, explain(entries)});
            }
        }
    }

    /// One bad pair cannot say which of its ends is at fault.
    static double suspicion(const Entries& entries) {
        const auto open = std::ranges::count_if(entries, &Entry::is_open);
        const auto unexplained = std::ranges::count(entries, false, &Entry::explained);
        return open < 2 ? 0 : static_cast<double>(open) / static_cast<double>(unexplained);
    }

    void blame_ports() {
        std::map<std::size_t, std::vector<Finding>> by_host;
        while (!by_end_.empty()) {
            const auto& [end, entries] = *std::ranges::max_element(
                by_end_, {}, [](const auto& port) { return suspicion(port.second); });
            if (suspicion(entries) <= 0.5) {
                break;
            }
            by_host[end.first].push_back({end.second.empty() ? Kind::host : Kind::port,
                                          hosts_[end.first].name, end.second, name(end), explain(entries)});
        }
        for (const auto& [index, ports] : by_host) {
            const Host& host = hosts_[index];
            if (ports.size() > 1 && ports.size() >= host.ports.size()) {
                findings_.push_back(
                    {Kind::host, host.name, "", host.name, "on every port, " + ports.front().what});
            } else {
                findings_.insert(findings_.end(), ports.begin(), ports.end());
            }
        }
    }

    const std::vector<Host>& hosts_;
    std::map<Pair, Entry> pairs_;
    std::map<End, Entries> by_end_;
    std::vector<Finding> findings_;
};

/// One property that ought to be alike everywhere.
struct Property {
    std::string name;
    std::string port;
    bool matters = true;

    auto operator<=>(const Property&) const = default;
};

std::map<Property, std::map<std::size_t, std::string>> properties_by_host(const std::vector<Host>& hosts) {
    std::map<Property, std::map<std::size_t, std::string>> values;
    std::set<std::string> settings;
    for (const Host& host : hosts) {
        for (const auto& [name, value] : host.settings) {
            settings.insert(name);
        }
    }
    for (std::size_t index = 0; index < hosts.size(); ++index) {
        const Host& host = hosts[index];
        for (const std::string& name : settings) {
            const auto found = host.settings.find(name);
            const bool matters = name != "kernel" && name != "Open MPI";
            if (!host.ports.empty() || name == "release") {
                values[{name, "", matters}][index] = found != host.settings.end() ? found->second : "not set";
            }
        }
        for (const Port& port : host.ports) {
            values[{"rate", port.name}][index] = fmt::format("{:g} Gb/s", port.megabits / 1e3);
            values[{"MTU", port.name}][index] = std::to_string(port.mtu);
            values[{"firmware", port.name, false}][index] = port.firmware;
        }
    }
    return values;
}

/// Names the hosts that are in the minority. In a tie, the earlier host sets the standard.
void add_differences(std::vector<Finding>& findings, const std::vector<Host>& hosts,
                     const Criteria& criteria) {
    for (const auto& [property, values] : properties_by_host(hosts)) {
        std::map<std::string, std::size_t> votes;
        for (const auto& [index, value] : values) {
            ++votes[value];
        }
        const auto& [example, usual] =
            *std::ranges::max_element(values, {}, [&](const auto& entry) { return votes[entry.second]; });
        const std::string others =
            votes[usual] == 1 ? hosts[example].name + " has" : fmt::format("{} hosts have", votes[usual]);
        for (const auto& [index, value] : values) {
            const std::string& host = hosts[index].name;
            if (value != usual) {
                findings.push_back(
                    {property.port.empty() ? Kind::host : Kind::port, host, property.port,
                     fmt::format("{}{}{}", host, property.port.empty() ? "" : " ", property.port),
                     fmt::format("its {} is {}, where {} {}", property.name, value, others, usual),
                     property.matters && !criteria.allow_differences});
            }
        }
    }
}

/// A job leaves out a port that is down or far slower than the host's others, so no path shows it.
void add_missing_rails(std::vector<Finding>& findings, const std::vector<Host>& hosts,
                       const Criteria& criteria) {
    std::map<std::string, std::size_t> users;
    std::size_t fit = 0;
    for (const Host& host : hosts) {
        fit += host.ports.empty() ? 0 : 1;
        for (const Port& port : host.ports) {
            ++users[port.name];
        }
    }
    for (const Host& host : hosts) {
        for (const auto& [port, count] : users) {
            const bool uses = std::ranges::count(host.ports, port, &Port::name) != 0;
            if (host.ports.empty() || uses == (2 * count >= fit)) {
                continue;
            }
            const auto idle = host.idle_ports.find(port);
            const std::string why =
                idle != host.idle_ports.end() ? idle->second : "the host has no such port";
            findings.push_back(
                {Kind::port, host.name, port, fmt::format("{} {}", host.name, port),
                 uses ? fmt::format("it is a rail here, and on only {} of {} hosts", count, fit)
                      : fmt::format("it is a rail on {} of {} hosts, but not here: {}", count, fit, why),
                 !criteria.allow_differences});
        }
    }
}

} // namespace

double quantile(std::vector<double> values, double fraction) {
    if (values.empty()) {
        return 0;
    }
    const auto place = values.begin() + std::lround(fraction * static_cast<double>(values.size() - 1));
    std::ranges::nth_element(values, place);
    return *place;
}

Yardstick::Yardstick(const std::vector<Measurement>& measurements, const Criteria& criteria)
    : criteria_(criteria) {
    std::map<std::string, std::pair<std::vector<double>, std::vector<double>>> samples;
    for (const Measurement& path : measurements) {
        if (path.gbits > 0) {
            samples[path.rail()].first.push_back(path.gbits);
            samples[path.rail()].second.push_back(path.latency_us);
        }
    }
    // Not the median: among three hosts, one bad port spoils two paths in three.
    for (const auto& [rail, both] : samples) {
        rails_[rail] = {quantile(both.first, 0.75), quantile(both.second, 0.25)};
    }
}

std::string Yardstick::complaint(const Measurement& path) const {
    const auto found = rails_.find(path.rail());
    if (!path.fault.empty() || found == rails_.end()) {
        return path.fault;
    }
    const Usual& usual = found->second;
    // A path through three switches may take twice as long as one through one, and a little more.
    const double latency_limit = 2 * usual.latency_us + 2;
    if (path.gbits < usual.gbits * (1 - criteria_.tolerance / 100)) {
        return fmt::format("it carries {:.3g} Gb/s, where this rail's good paths carry {:.3g}", path.gbits,
                           usual.gbits);
    }
    if (path.gbits < criteria_.min_gbits) {
        return fmt::format("it carries {:.3g} Gb/s, and {:g} are required", path.gbits, criteria_.min_gbits);
    }
    if (criteria_.max_latency_us != 0 && path.latency_us > criteria_.max_latency_us) {
        return fmt::format("a round trip takes {:.2f} us, and at most {:g} are allowed", path.latency_us,
                           criteria_.max_latency_us);
    }
    if (criteria_.max_latency_us == 0 && path.latency_us > latency_limit) {
        return fmt::format("a round trip takes {:.2f} us, where this rail's good paths take {:.2f}",
                           path.latency_us, usual.latency_us);
    }
    return "";
}

std::size_t Verdict::faults() const {
    std::set<std::string> subjects;
    for (const Finding& finding : findings) {
        if (finding.is_fault) {
            subjects.insert(finding.subject);
        }
    }
    return subjects.size();
}

Verdict judge(const Results& results, const Criteria& criteria) {
    Verdict verdict{Yardstick(results.measurements, criteria)};
    std::vector<Finding>& findings = verdict.findings;
    findings = Blame(results, verdict.yardstick).assign();
    for (const Host& host : results.hosts) {
        for (const std::string& trouble : host.troubles) {
            findings.push_back({Kind::host, host.name, "", host.name, trouble});
        }
    }
    add_missing_rails(findings, results.hosts, criteria);
    add_differences(findings, results.hosts, criteria);
    std::ranges::stable_partition(findings, &Finding::is_fault);
    return verdict;
}

} // namespace ibring::check
