// Settings as text: the one table behind the MCA parameters, the device file and docs/parameters.md.
#pragma once

#include "ibring/error.hpp"
#include "ibring/settings.hpp"

#include <set>
#include <span>
#include <string>
#include <string_view>

namespace ibring {

/// Completions that a queue must hold besides those of its receive buffers.
inline constexpr std::size_t cq_room_for_sends = 64;

/// One field of Settings. Names lack the btl_ibring_ prefix.
struct Parameter {
    /// How a field's values are written.
    struct Syntax {
        std::function<bool(Settings&, std::string_view)> parse; ///< False, and no change, for bad text.
        std::function<std::string(const Settings&)> format;
        std::string accepted; ///< For people: "1k to 4m, a multiple of 64".
        std::string_view unit;
    };

    std::string_view name;
    int level; ///< Open MPI's: 1 to 3 for users, 4 to 6 for tuners, 7 to 9 for developers.
    Syntax syntax;
    std::string_view help;
};

/// The names of the parameters that someone has set.
using ParameterNames = std::set<std::string, std::less<>>;

std::span<const Parameter> parameters();

/// Ignores case. Null if there is none.
const Parameter* find_parameter(std::string_view name);
std::string_view nearest_parameter(std::string_view misspelt);

/// The value may be quoted, and a comment may follow it.
/// Throws Error for an unknown name or a bad value, and then leaves `settings` alone.
void set_parameter(Settings& settings, std::string_view name, std::string_view text);

/// Makes room for what was `given` by moving the parameters that depend on it and were not given.
void reconcile(Settings& settings, const ParameterNames& given);

/// Throws Error if two parameters contradict each other.
void validate(const Settings& settings);

} // namespace ibring
