#pragma once

#include <CLI/CLI.hpp>

#include <cmath>

namespace ibring::tools {

/// CLI::Range alone lets "nan" through.
inline CLI::Validator between(double least, double most) {
    const auto no_nan = [](const std::string& text) {
        return std::isnan(std::strtod(text.c_str(), nullptr)) ? text + " is not a number" : "";
    };
    return CLI::Validator(CLI::Range(least, most) & CLI::Validator(no_nan, "")).description("");
}

} // namespace ibring::tools
