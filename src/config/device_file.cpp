#include "config/device_file.hpp"

#include "common/text.hpp"
#include "config/parameters.hpp"

#include <fmt/format.h>
#include <ini.h>

#include <algorithm>
#include <array>
#include <exception>
#include <limits>

namespace ibring {
namespace {

using Section = DeviceTable::Section;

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

/// inih splits the lines into titles, keys and values. It tells its handler neither a line's number nor where
/// a section starts, so the lines are handed to it one by one.
class Parser {
public:
    Parser(std::string_view text, std::string_view origin) : rest_(text), origin_(origin) {}

    DeviceFile parse() {
        if (rest_.find('\0') != std::string_view::npos) {
            where_ = origin_;
            fail("this is UTF-16, or not text at all", "save the file as UTF-8");
        }
        const int bad_line = ini_parse_stream(on_line_wanted, this, on_entry, this);
        if (bad_line > 0) {
            where_ = fmt::format("{}:{}", origin_, bad_line);
            fail(fmt::format("cannot understand '{}'", lines_.at(static_cast<std::size_t>(bad_line) - 1)),
                 "write '[title]', 'key = value' or '# comment'");
        }
        if (failure_) {
            std::rethrow_exception(failure_);
        }
        end_section();
        return std::move(file_);
    }

private:
    [[noreturn]] void fail(std::string_view cause, std::string_view remedy) const {
        throw Error("", fmt::format("{}: {}", where_, cause), std::string(remedy));
    }

    /// An exception may not pass through inih. It is kept, and ends the input.
    void guarded(const auto& step) noexcept {
        try {
            step();
        } catch (const std::exception&) {
            failure_ = std::current_exception();
        }
    }

    static char* on_line_wanted(char* line, int size, void* parser) {
        auto& self = *static_cast<Parser*>(parser);
        if (self.failure_ || self.rest_.empty()) {
            return nullptr;
        }
        self.guarded([&] { self.copy_next_line({line, static_cast<std::size_t>(size)}); });
        return self.failure_ ? nullptr : line;
    }

    static int on_entry(void* parser, const char* title, const char* key, const char* value) {
        auto& self = *static_cast<Parser*>(parser);
        self.guarded([&] {
            self.enter_section(title);
            const std::string joined = std::string(value).append(self.overflow_);
            const std::string_view text = joined;
            self.read_entry(lower_case(trim(key)), bare_value(text.substr(0, text.find('#'))));
        });
        return 1;
    }

    void copy_next_line(std::span<char> buffer) {
        const std::size_t end = std::min(rest_.find_first_of("\r\n"), rest_.size());
        // inih would take an indented line for the rest of the value above it.
        std::string_view line = trim(rest_.substr(0, end));
        rest_.remove_prefix(std::min(end + (rest_.substr(end).starts_with("\r\n") ? 2 : 1), rest_.size()));
        lines_.push_back(line);
        where_ = fmt::format("{}:{}", origin_, lines_.size());
        if (line.starts_with('[')) {
            title_line_ = lines_.size();
        }
        const std::size_t room = buffer.size() - 2;
        overflow_ = {};
        if (line.size() > room) {
            const std::string_view start = trim(line.substr(0, room));
            if (start.find_first_of("#;") == std::string_view::npos) {
                overflow_ = line.substr(start.size());
                overflow_ = overflow_.substr(0, std::min(overflow_.find(" ;"), overflow_.find("\t;")));
            }
            line = start;
        }
        buffer[line.copy(buffer.data(), room)] = '\0';
    }

    void enter_section(std::string_view title) {
        // A title on the first line may have been behind a byte-order mark.
        if (title_line_ == 0 && (title.empty() || !file_.sections.empty())) {
            return;
        }
        end_section();
        file_.sections.push_back(
            {.title = std::string(trim(title)),
             .where = fmt::format("{}:{}", origin_, std::max<std::size_t>(title_line_, 1))});
        title_line_ = 0;
    }

    void end_section() {
        if (!file_.sections.empty() && !keys_.contains("vendor") &&
            (keys_.contains("part") || !keys_.contains("driver"))) {
            where_ = file_.sections.back().where;
            fail(fmt::format("[{}] does not say which devices it is for", file_.sections.back().title),
                 "give it a driver, or a vendor and perhaps a part, as ibring-info shows them");
        }
        keys_.clear();
    }

    void read_entry(std::string key, std::string_view value) {
        if (key.starts_with(parameter_prefix)) {
            key.erase(0, parameter_prefix.size());
        }
        if (file_.sections.empty()) {
            fail(fmt::format("'{}' is outside any section", key), "put a line like '[my adapter]' above it");
        }
        if (!keys_.insert(key).second) {
            fail(fmt::format("'{}' comes twice in [{}]", key, file_.sections.back().title),
                 "keep one; the items of a list go on one line, with commas");
        }
        Section& section = file_.sections.back();
        if (key == "vendor") {
            section.vendors = identifiers(key, value);
        } else if (key == "part") {
            section.parts = identifiers(key, value);
        } else if (key == "driver") {
            section.drivers = drivers(value);
        } else if (key == "tested") {
            section.tested = yes_or_no(value);
        } else if (find_parameter(key) == nullptr) {
            file_.warnings.emplace_back(
                "", fmt::format("{}: there is no key '{}', so it has no effect", where_, key),
                fmt::format("remove it, or check the spelling; the nearest is '{}'", nearest_key(key)));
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
        const auto answer = parse_yes_or_no(value);
        if (!answer.has_value()) {
            fail(fmt::format("'{}' is not a valid value of tested", value), "give yes or no");
        }
        return *answer;
    }

    void check_default(const std::string& key, std::string_view value) const {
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

    std::string_view rest_;
    std::string_view origin_;
    std::string_view overflow_;           ///< The end of a value that inih's line has no room for.
    std::vector<std::string_view> lines_; ///< Those read so far.
    std::string where_;
    std::size_t title_line_ = 0; ///< Of a section that has no entry yet; otherwise 0.
    ParameterNames keys_;        ///< Of the last section.
    std::exception_ptr failure_;
    DeviceFile file_;
};

} // namespace

DeviceFile parse_device_file(std::string_view text, std::string_view origin) {
    return Parser(text, origin).parse();
}

} // namespace ibring
