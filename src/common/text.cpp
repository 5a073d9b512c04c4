#include "common/text.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>
#include <numeric>
#include <utility>

namespace ibring {
namespace {

constexpr std::string_view size_suffixes = "kmg";
constexpr unsigned bits_per_suffix = 10;

std::size_t edit_distance(std::string_view a, std::string_view b) {
    std::vector<std::size_t> row(b.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    for (const char letter : a) {
        std::size_t diagonal = row[0]++;
        for (std::size_t i = 0; i < b.size(); ++i) {
            const std::size_t replace = diagonal + (letter == b[i] ? 0 : 1);
            diagonal = std::exchange(row[i + 1], std::min({replace, row[i] + 1, row[i + 1] + 1}));
        }
    }
    return row.back();
}

} // namespace

std::string_view trim(std::string_view text) {
    constexpr std::array<std::string_view, 7> blanks{" ", "\t", "\r", "\n", "\v", "\f", "\xc2\xa0"};
    for (std::size_t before = 0; before != text.size();) {
        before = text.size();
        for (const std::string_view blank : blanks) {
            text.remove_prefix(text.starts_with(blank) ? blank.size() : 0);
            text.remove_suffix(text.ends_with(blank) ? blank.size() : 0);
        }
    }
    return text;
}

std::string lower_case(std::string_view text) {
    // Not std::tolower: the application may have set any locale.
    std::string result(text);
    for (char& letter : result) {
        if (letter >= 'A' && letter <= 'Z') {
            letter = static_cast<char>(letter - 'A' + 'a');
        }
    }
    return result;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
    std::vector<std::string_view> parts;
    if (trim(text).empty()) {
        return parts;
    }
    for (std::size_t start = 0; start <= text.size();) {
        const std::size_t end = std::min(text.find(separator, start), text.size());
        parts.push_back(trim(text.substr(start, end - start)));
        start = end + 1;
    }
    return parts;
}

std::string_view bare_value(std::string_view text) {
    text = trim(text);
    if (text.starts_with('"') || text.starts_with('\'')) {
        const std::size_t end = text.find(text.front(), 1);
        const std::string_view rest = end == std::string_view::npos ? text : trim(text.substr(end + 1));
        if (rest.empty() || rest.starts_with('#')) {
            return trim(text.substr(1, end - 1));
        }
    }
    return text.starts_with('#') ? std::string_view{}
                                 : trim(text.substr(0, std::min(text.find(" #"), text.find("\t#"))));
}

std::optional<bool> parse_yes_or_no(std::string_view text) {
    const std::string word = lower_case(text);
    if (word == "yes" || word == "true" || word == "on" || word == "1") {
        return true;
    }
    if (word == "no" || word == "false" || word == "off" || word == "0") {
        return false;
    }
    return std::nullopt;
}

std::optional<std::uint64_t> parse_number(std::string_view text) {
    text = trim(text);
    const bool hexadecimal = text.starts_with("0x") || text.starts_with("0X");
    text.remove_prefix(hexadecimal ? 2 : 0);
    std::uint64_t value = 0;
    const auto [end, error] =
        std::from_chars(text.data(), text.data() + text.size(), value, hexadecimal ? 16 : 10);
    if (error != std::errc{} || end != text.data() + text.size()) {
        return std::nullopt;
    }
    return value;
}

std::optional<std::uint64_t> parse_size(std::string_view text) {
    const std::string lowered = lower_case(trim(text));
    const std::size_t suffix = lowered.find_first_of(size_suffixes);
    if (suffix == std::string::npos) {
        return parse_number(lowered);
    }
    const std::string_view rest = std::string_view(lowered).substr(suffix + 1);
    const auto number = parse_number(std::string_view(lowered).substr(0, suffix));
    const std::size_t shift = bits_per_suffix * (size_suffixes.find(lowered[suffix]) + 1);
    if (!number || (!rest.empty() && rest != "b" && rest != "ib") ||
        *number > std::numeric_limits<std::uint64_t>::max() >> shift) {
        return std::nullopt;
    }
    return *number << shift;
}

std::string format_size(std::uint64_t bytes) {
    std::string suffix;
    for (const char next : size_suffixes) {
        if (bytes == 0 || bytes % (1U << bits_per_suffix) != 0) {
            break;
        }
        bytes >>= bits_per_suffix;
        suffix.assign(1, next);
    }
    return std::to_string(bytes) + suffix;
}

std::string_view nearest_name(std::string_view word, std::span<const std::string_view> candidates) {
    const std::string lowered = lower_case(word);
    const auto nearest = std::ranges::min_element(candidates, {}, [&](std::string_view candidate) {
        return edit_distance(lowered, lower_case(candidate));
    });
    return nearest == candidates.end() ? std::string_view{} : *nearest;
}

} // namespace ibring
