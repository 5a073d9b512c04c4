// Keeps the manual in step with the code. IBRING_UPDATE_DOCS=1 rewrites its tables.
#include "config/parameters.hpp"
#include "ibring/counters.hpp"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <regex>
#include <sstream>

namespace ibring {
namespace {

std::string path_of(std::string_view file) {
    return fmt::format("{}/{}", IBRING_SOURCE_DIR, file);
}

std::string read(std::string_view file) {
    std::ostringstream text;
    text << std::ifstream(path_of(file)).rdbuf();
    return text.str();
}

/// Every match's first group.
ParameterNames captures(const std::string& text, const char* pattern) {
    const std::regex expression(pattern);
    return {std::sregex_token_iterator(text.begin(), text.end(), expression, 1), {}};
}

void expect_table(std::string_view file, const std::string& heading, const std::string& rows) {
    std::string text = read(file);
    const std::size_t found = text.find(heading);
    ASSERT_NE(found, std::string::npos) << file << " has no table headed " << heading;
    const std::size_t start = found + heading.size();
    const std::size_t length = std::min(text.find("\n\n", start - 1), text.size() - 1) + 1 - start;
    if (std::getenv("IBRING_UPDATE_DOCS") != nullptr) {
        std::ofstream(path_of(file)) << text.replace(start, length, rows);
    } else {
        EXPECT_EQ(text.substr(start, length), rows)
            << "Run this test with IBRING_UPDATE_DOCS=1 to update " << file;
    }
}

TEST(Manual, ListsEveryParameter) {
    std::string rows;
    for (const Parameter& parameter : parameters()) {
        const Parameter::Syntax& syntax = parameter.syntax;
        const std::string initial = syntax.format(Settings{});
        rows += fmt::format("| `{}` | {} | {}{}{} | {} | {}. |\n", parameter.name,
                            initial.empty() ? "none" : initial, syntax.accepted,
                            syntax.unit.empty() ? "" : "; ", syntax.unit, parameter.level, parameter.help);
    }
    expect_table("docs/parameters.md",
                 "| Name | Default | Values | Level | Meaning |\n|---|---|---|---|---|\n", rows);
}

TEST(Manual, ListsEveryCounter) {
    constexpr std::array classes = {"counter", "level", "high watermark"};
    std::string rows;
    for (const CounterInfo& counter : counter_table) {
        rows += fmt::format("| `{}` | {} | {}. |\n", counter.name,
                            classes.at(static_cast<std::size_t>(counter.kind)), counter.help);
    }
    expect_table("docs/counters.md", "| Name | MPI_T class | Meaning |\n|---|---|---|\n", rows);
}

TEST(Manual, MapsOpenibOnlyToParametersThatExist) {
    const ParameterNames names = captures(read("docs/openib.md"), R"(btl_ibring_(\w+))");
    EXPECT_FALSE(names.empty());
    for (const std::string& name : names) {
        EXPECT_NE(find_parameter(name), nullptr) << name;
    }
}

TEST(Parameters, CoverEveryFieldOfSettings) {
    const std::string header = read("include/ibring/settings.hpp");
    const ParameterNames fields =
        captures(header.substr(header.find("struct Settings")), R"(\n    [\w:<>]+ (\w+)(?: =|;))");
    ParameterNames names;
    for (const Parameter& parameter : parameters()) {
        names.emplace(parameter.name);
    }
    EXPECT_EQ(fields, names);
}

} // namespace
} // namespace ibring
