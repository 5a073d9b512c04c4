#include "status/rank_report.hpp"

#include "common/printable.hpp"
#include "common/text.hpp"

namespace ibring::status {
namespace {

/// Every release starts its first line with the word, a format number and its own name.
constexpr std::string_view greeting = "ibring-status";
constexpr std::uint64_t format = 1;
constexpr std::string_view last_line = "end\n";

class Writer {
public:
    void operator()(std::string_view kind, const auto&... fields) {
        text += kind;
        (add(fields), ...);
        text += '\n';
    }

    std::string text;

private:
    void add(std::uint64_t number) { text += '\t' + std::to_string(number); }
    void add(const std::string& words) { text += '\t' + printable(words); }
};

/// One line. Fields beyond those that are asked for are a later release's, and are ignored.
class Reader {
public:
    explicit Reader(std::string_view line) : fields_(split(line, '\t')) {}

    /// False if the line is of another kind, or malformed.
    bool operator()(std::string_view kind, auto&... fields) {
        if (fields_.empty() || fields_.front() != kind) {
            return false;
        }
        std::size_t index = 0;
        malformed = fields_.size() <= sizeof...(fields) || !(take(fields_[++index], fields) && ...);
        return !malformed;
    }

    bool malformed = false;

private:
    static bool take(std::string_view field, std::uint64_t& number) {
        const auto value = parse_number(field);
        number = value.value_or(0);
        return value.has_value();
    }
    static bool take(std::string_view field, std::string& words) {
        words = printable(field);
        return true;
    }

    std::vector<std::string_view> fields_;
};

// Each of these both writes and reads its line.
auto rank_line(auto& line, auto& report) {
    return line("rank", report.host, report.program, report.clock, report.passes, report.away, report.quiet,
                report.peers);
}
auto rail_line(auto& line, auto& rail) {
    return line("rail", rail.port, rail.state);
}
auto link_line(auto& line, auto& link) {
    return line("link", link.peer, link.port, link.state);
}
auto wait_line(auto& line, auto& wait) {
    return line("wait", wait.peer, wait.host, wait.what, wait.name, wait.age);
}

} // namespace

std::string encode(const RankReport& report) {
    Writer line;
    line(greeting, format, report.release);
    rank_line(line, report);
    for (const auto& [name, value] : report.counters) {
        line("counter", name, value);
    }
    for (const RankReport::Rail& rail : report.rails) {
        rail_line(line, rail);
    }
    for (const RankReport::Link& link : report.links) {
        link_line(line, link);
    }
    for (const RankReport::Wait& wait : report.waits) {
        wait_line(line, wait);
    }
    return line.text.append(last_line);
}

std::variant<RankReport, std::string> decode(std::string_view text) {
    RankReport report;
    std::uint64_t their_format = 0;
    const std::size_t first_end = text.find('\n');
    const bool greeted = Reader(text.substr(0, first_end))(greeting, their_format, report.release);
    if (greeted && their_format != format) {
        return "its report is from another release, " + report.release + "; use that release's ibring-status";
    }
    if (!text.ends_with(last_line)) {
        return "its report is half-written";
    }
    bool has_rank = false;
    for (const std::string_view whole : split(text, '\n')) {
        Reader line(whole);
        std::pair<std::string, std::uint64_t> counter;
        if (rank_line(line, report)) {
            has_rank = true;
        } else if (line("counter", counter.first, counter.second)) {
            report.counters.insert(counter);
        } else if (RankReport::Rail rail; rail_line(line, rail)) {
            report.rails.push_back(rail);
        } else if (RankReport::Link link; link_line(line, link)) {
            report.links.push_back(link);
        } else if (RankReport::Wait wait; wait_line(line, wait)) {
            report.waits.push_back(wait);
        } else if (line.malformed) {
            return "its report is malformed";
        }
    }
    if (!greeted || !has_rank) {
        return "its report is malformed";
    }
    return report;
}

} // namespace ibring::status
