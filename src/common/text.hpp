// Reading what people type: numbers, sizes, lists and misspelt names.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ibring {

/// Blanks include the no-break space, which text pasted from a web page has.
std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);

/// The trimmed parts between separators; none for blank text.
std::vector<std::string_view> split(std::string_view text, char separator);

/// A value as a file may hold it, less its quotes and a comment, which starts with a blank and '#'.
std::string_view bare_value(std::string_view text);

/// yes, true, on or 1, or their opposites, in either case. Empty for anything else.
std::optional<bool> parse_yes_or_no(std::string_view text);

/// Decimal, or hexadecimal after 0x. Empty if malformed or too large.
std::optional<std::uint64_t> parse_number(std::string_view text);

/// A number and then, in either case, an optional k, m or g (powers of 1024), which "b" or "ib" may follow.
std::optional<std::uint64_t> parse_size(std::string_view text);

/// The shortest text that `parse_size` turns back into `bytes`: "64k", "8256".
std::string format_size(std::uint64_t bytes);

/// The candidate that the fewest edits turn `word` into, ignoring case. Empty if there is none.
std::string_view nearest_name(std::string_view word, std::span<const std::string_view> candidates);

} // namespace ibring
