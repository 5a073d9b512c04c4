#include "config/parameter_syntax.hpp"

#include <bit>

namespace ibring::syntax {
namespace {

using Reader = std::optional<std::uint64_t> (*)(std::string_view);
using Writer = std::string (*)(std::uint64_t);

Syntax number(std::size_t Settings::* field, Range range, Reader read, Writer write, std::string_view unit) {
    const auto parse = [=](Settings& settings, std::string_view word) {
        const auto value = read(word);
        const bool valid =
            value && ((*value == 0 && range.or_zero) ||
                      (*value >= range.least && *value <= range.most && *value % range.step == 0));
        if (valid) {
            settings.*field = *value;
        }
        return valid;
    };
    std::string accepted =
        fmt::format("{}{} to {}", range.or_zero ? "0, or " : "", write(range.least), write(range.most));
    if (range.step > 1) {
        accepted += ", a multiple of " + write(range.step);
    }
    return {parse, [=](const Settings& settings) { return write(settings.*field); }, accepted, unit};
}

} // namespace

Syntax count(std::size_t Settings::* field, Range range, std::string_view unit) {
    return number(field, range, parse_size, [](std::uint64_t value) { return std::to_string(value); }, unit);
}

Syntax bytes(std::size_t Settings::* field, Range range) {
    return number(field, range, parse_size, format_size, "bytes");
}

Syntax power_of_two(std::size_t Settings::* field, Range range) {
    range.or_zero = true;
    const auto read = [](std::string_view word) {
        const auto value = parse_size(word);
        return value && std::popcount(*value) <= 1 ? value : std::nullopt;
    };
    Syntax result = number(field, range, read, format_size, "bytes");
    result.accepted += ", a power of two";
    return result;
}

Syntax index_or_auto(int Settings::* field, int most) {
    const auto parse = [=](Settings& settings, std::string_view word) {
        const auto value = parse_number(word);
        const bool valid =
            value ? std::cmp_less_equal(*value, most) : lower_case(word) == "auto" || word == "-1";
        if (valid) {
            settings.*field = value ? static_cast<int>(*value) : -1;
        }
        return valid;
    };
    const auto format = [=](const Settings& settings) {
        return settings.*field < 0 ? "auto" : std::to_string(settings.*field);
    };
    return {parse, format, fmt::format("auto, or 0 to {}", most)};
}

Syntax boolean(bool Settings::* field) {
    const auto parse = [=](Settings& settings, std::string_view word) {
        const auto value = parse_yes_or_no(word);
        settings.*field = value.value_or(settings.*field);
        return value.has_value();
    };
    return {parse, [=](const Settings& settings) { return std::string(settings.*field ? "1" : "0"); },
            "0 or 1"};
}

Syntax boolean_or_auto(std::optional<bool> Settings::* field) {
    const auto parse = [=](Settings& settings, std::string_view word) {
        const auto value = parse_yes_or_no(word);
        const bool valid = value.has_value() || lower_case(word) == "auto";
        if (valid) {
            settings.*field = value;
        }
        return valid;
    };
    const auto format = [=](const Settings& settings) {
        const std::optional<bool> value = settings.*field;
        return value.has_value() ? std::to_string(static_cast<int>(*value)) : "auto";
    };
    return {parse, format, "auto, 0 or 1"};
}

Syntax text(std::string Settings::* field, std::string accepted) {
    const auto parse = [=](Settings& settings, std::string_view word) {
        settings.*field = word;
        return true;
    };
    return {parse, [=](const Settings& settings) { return settings.*field; }, std::move(accepted)};
}

std::string alternatives(std::span<const std::string_view> names) {
    return fmt::format("{} or {}", fmt::join(names.first(names.size() - 1), ", "), names.back());
}

} // namespace ibring::syntax
