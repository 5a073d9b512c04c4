#include "config/device_file.hpp"

#include "common/text.hpp"
#include "config/parameters.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>

namespace ibring {
namespace {

using Section = DeviceTable::Section;

constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
constexpr std::string_view no_break_space = "\xc2\xa0";
constexpr std::string_view parameter_prefix = "btl_ibring_";
constexpr std::array<std::string_view, 4> section_keys = {"vendor", "part", "driver", "tested"};

/// Parameters that have done their work by the time that a device is known.
constexpr std::array<std::string_view, 13> too_late = {
    "fabric",    "if_include", "if_exclude", "max_rails", "device_file", "exclusivity", "connector",
    "gid_index", "pkey",       "disable",    "verbose",   "stats",       "cache"};

bool is_too_late(std::string_view name) {
    return std::ranges::find(too_late, name) != too_late.end();
}

std::string_view nearest_key(std::string_view word) {
    std::vector<std::string_view> keys(section_keys.begin(), section_keys.end());
    for (const Parameter& parameter : parameters()) {
        if (!is_too_late(parameter.name)) {
            keys.push_back(parameter.name);
        }
    }
    return nearest_name(word, keys);
}

/// Undoes what editors and pasting do: marks, any line ending, no-break spaces.
std::string plain_text(std::string_view text) {
    constexpr std::array<std::pair<std::string_view, std::string_view>, 4> replacements{
        {{byte_order_mark, ""}, {no_break_space, " "}, {"\r\n", "\n"}, {"\r", "\n"}}};
    std::string plain;
    while (!text.empty()) {
        const auto* found = std::ranges::find_if(
            replacements, [&](const auto& pair) { return text.starts_with(pair.first); });
        const bool replaced = found != replacements.end();
        plain += replaced ? found->second : text.substr(0, 1);
        text.remove_prefix(replaced ? found->first.size() : 1);
    }
    return plain;
}

/// A semicolon needs a blank before it, so that the list "4119;4121" is refused and not cut short.
std::string_view without_comment(std::string_view line) {
    const std::size_t title_end = line.starts_with('[') ? line.find(']') : 0;
    for (std::size_t i = title_end; i < line.size(); ++i) {
        if (line[i] == '#' || (line[i] == ';' && (i == 0 || line[i - 1] == ' ' || line[i - 1] == '\t'))) {
            return trim(line.substr(0, i));
        }
    }
    return line;
}

std::string_view without_quotes(std::string_view value) {
    const bool quoted =
        value.size() >= 2 && value.front() == value.back() && (value[0] == '"' || value[0] == '\'');
    return quoted ? trim(value.substr(1, value.size() - 2)) : value;
}

class Parser {
public:
    std::vector<Section> parse(std::string_view text, std::string_view origin) {
        if (text.find('\0') != std::string_view::npos) {
            where_ = origin;
            fail("this is UTF-16, or not text at all", "save the file as UTF-8");
        }
        const std::string plain = plain_text(text);
        std::size_t number = 0;
        for (const std::string_view line : split(plain, '\n')) {
            where_ = fmt::format("{}:{}", origin, ++number);
            read_line(without_comment(line));
        }
        end_section();
        return std::move(sections_);
    }

private:
    [[noreturn]] void fail(std::string_view cause, std::string_view remedy) const {
        throw Error("", fmt::format("{}: {}", where_, cause), std::string(remedy));
    }

    void read_line(std::string_view line) {
        const std::size_t equals = line.find('=');
        if (line.starts_with('[') && line.ends_with(']')) {
            end_section();
            sections_.push_back(
                {.title = std::string(trim(line.substr(1, line.size() - 2))), .where = where_});
        } else if (equals != std::string_view::npos && !line.starts_with('[')) {
            read_entry(lower_case(trim(line.substr(0, equals))),
                       without_quotes(trim(line.substr(equals + 1))));
        } else if (!line.empty()) {
            fail(fmt::format("cannot understand '{}'", line),
                 "write '[title]', 'key = value' or '# comment'");
        }
    }

    void end_section() {
        if (!sections_.empty() && !keys_.contains("vendor") &&
            (keys_.contains("part") || !keys_.contains("driver"))) {
            where_ = sections_.back().where;
            fail(fmt::format("[{}] does not say which devices it is for", sections_.back().title),
                 "give it a driver, or a vendor and perhaps a part, as ibring-info shows them");
        }
        keys_.clear();
    }

    void read_entry(std::string key, std::string_view value) {
        if (key.starts_with(parameter_prefix)) {
            key.erase(0, parameter_prefix.size());
        }
        if (sections_.empty()) {
            fail(fmt::format("'{}' is outside any section", key), "put a line like '[my adapter]' above it");
        }
        if (!keys_.insert(key).second) {
            fail(fmt::format("'{}' comes twice in [{}]", key, sections_.back().title),
                 "keep one; the items of a list go on one line, with commas");
        }
        Section& section = sections_.back();
        if (key == "vendor") {
            section.vendors = identifiers(key, value);
        } else if (key == "part") {
            section.parts = identifiers(key, value);
        } else if (key == "driver") {
            section.drivers = drivers(value);
        } else if (key == "tested") {
            section.tested = yes_or_no(value);
        } else {
            check_default(key, value);
            section.defaults.push_back({key, std::string(value), where_});
        }
    }

    [[nodiscard]] std::vector<std::uint32_t> identifiers(std::string_view key, std::string_view value) const {
        std::vector<std::uint32_t> list;
        const std::vector<std::string_view> items = split(value, ',');
        for (const std::string_view item : items) {
            const auto number = parse_number(item);
            if (number && *number <= std::numeric_limits<std::uint32_t>::max()) {
                list.push_back(static_cast<std::uint32_t>(*number));
            }
        }
        if (list.empty() || list.size() != items.size()) {
            fail(fmt::format("'{}' is not a valid {}", value, key),
                 "give numbers with commas, such as 4119, 0x1019");
        }
        return list;
    }

    [[nodiscard]] std::vector<std::string> drivers(std::string_view value) const {
        const std::string lowered = lower_case(value);
        if (lowered == "any") {
            return {};
        }
        const std::vector<std::string_view> names = split(lowered, ',');
        const auto malformed = [](std::string_view name) {
            return name.empty() || name == "any" ||
                   name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-") != std::string_view::npos;
        };
        if (names.empty() || std::ranges::any_of(names, malformed)) {
            fail(fmt::format("'{}' is not a valid driver", value),
                 "give names with commas, such as rxe, siw; or any");
        }
        return {names.begin(), names.end()};
    }

    [[nodiscard]] bool yes_or_no(std::string_view value) const {
        const std::string word = lower_case(value);
        const bool yes = word == "yes" || word == "true" || word == "1";
        if (!yes && word != "no" && word != "false" && word != "0") {
            fail(fmt::format("'{}' is not a valid value of tested", value), "give yes or no");
        }
        return yes;
    }

    void check_default(const std::string& key, std::string_view value) const {
        if (find_parameter(key) == nullptr) {
            fail(fmt::format("there is no key '{}'", key),
                 fmt::format("check the spelling; the nearest is '{}'", nearest_key(key)));
        }
        if (is_too_late(key)) {
            fail(fmt::format("'{}' is needed before a device is chosen", key),
                 fmt::format("set {}{} as an MCA parameter instead", parameter_prefix, key));
        }
        try {
            Settings scratch;
            set_parameter(scratch, key, value);
        } catch (const Error& error) {
            fail(error.cause(), error.remedy());
        }
    }

    std::vector<Section> sections_;
    ParameterNames keys_; ///< Of the last section.
    std::string where_;
};

} // namespace

std::vector<DeviceTable::Section> parse_device_file(std::string_view text, std::string_view origin) {
    return Parser().parse(text, origin);
}

} // namespace ibring
