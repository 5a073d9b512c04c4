// The kinds of value that a parameter can have.
#pragma once

#include "common/text.hpp"
#include "config/parameters.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

namespace ibring::syntax {

using Syntax = Parameter::Syntax;

struct Range {
    std::uint64_t least;
    std::uint64_t most;
    std::uint64_t step = 1;
    bool or_zero = false; ///< 0 is allowed too, and leaves the choice to ibring.
};

Syntax count(std::size_t Settings::* field, Range range, std::string_view unit = {});
Syntax bytes(std::size_t Settings::* field, Range range);
/// 0, or a power of two within the range.
Syntax power_of_two(std::size_t Settings::* field, Range range);
/// "auto" is stored as -1.
Syntax index_or_auto(int Settings::* field, int most);
Syntax boolean(bool Settings::* field);
/// "auto" is stored as no value.
Syntax boolean_or_auto(std::optional<bool> Settings::* field);
Syntax text(std::string Settings::* field, std::string accepted);

/// "a, b or c".
std::string alternatives(std::span<const std::string_view> names);

/// `names` are in the order of the enumerators.
template <typename Enum>
Syntax choice(Enum Settings::* field, const std::vector<std::string_view>& names) {
    const auto parse = [=](Settings& settings, std::string_view word) {
        const auto found = std::ranges::find(names, lower_case(word));
        if (found != names.end()) {
            settings.*field = static_cast<Enum>(found - names.begin());
        }
        return found != names.end();
    };
    const auto format = [=](const Settings& settings) {
        return std::string(names[static_cast<std::size_t>(settings.*field)]);
    };
    return {parse, format, alternatives(names)};
}

template <typename Flags>
using FlagNames = std::vector<std::pair<std::string_view, bool Flags::*>>;

/// A comma-separated list of the flags to set.
template <typename Flags>
Syntax flags(Flags Settings::* field, const FlagNames<Flags>& names) {
    const auto parse = [=](Settings& settings, std::string_view list) {
        Flags result;
        for (const std::string_view word : split(list, ',')) {
            const auto found =
                std::ranges::find(names, lower_case(word), &FlagNames<Flags>::value_type::first);
            if (found == names.end()) {
                return false;
            }
            result.*found->second = true;
        }
        settings.*field = result;
        return true;
    };
    const auto format = [=](const Settings& settings) {
        std::vector<std::string_view> set;
        for (const auto& [name, flag] : names) {
            if (settings.*field.*flag) {
                set.push_back(name);
            }
        }
        return fmt::to_string(fmt::join(set, ","));
    };
    std::vector<std::string_view> all(names.size());
    std::ranges::transform(names, all.begin(), &FlagNames<Flags>::value_type::first);
    return {parse, format, "a comma-separated list of " + alternatives(all)};
}

} // namespace ibring::syntax
