#include "tools/info/open_mpi.hpp"

#include "common/owned.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <sstream>

namespace ibring::info {
namespace {

constexpr std::string_view query = "--parsable --show-failed --param btl ibring --level 9";

bool consume(std::string_view& text, std::string_view prefix) {
    const bool found = text.starts_with(prefix);
    text.remove_prefix(found ? prefix.size() : 0);
    return found;
}

/// ompi_info quotes a value that has a colon.
std::string unquoted(std::string_view text) {
    const bool quoted = text.size() >= 2 && text.front() == '"' && text.back() == '"';
    return std::string(quoted ? text.substr(1, text.size() - 2) : text);
}

Listing listing_of(const std::string& command) {
    const Owned<FILE, pclose> pipe(popen(fmt::format("({}) 2>&1 </dev/null", command).c_str(), "r"));
    std::stringstream output;
    std::array<char, 4096> block{};
    while (pipe && std::fgets(block.data(), block.size(), pipe.get()) != nullptr) {
        output << block.data();
    }
    return Listing::parse(output);
}

std::vector<UserParameter> environment_parameters() {
    std::vector<UserParameter> found;
    for (char** entry = environ; *entry != nullptr; ++entry) {
        std::string_view text = *entry;
        if (consume(text, "OMPI_MCA_btl_ibring_")) {
            const std::size_t equals = text.find('=');
            found.push_back(
                {std::string(text.substr(0, equals)), std::string(text.substr(equals + 1)), "environment"});
        }
    }
    return found;
}

/// From Open MPI 5 on, mpirun may hand its ranks PMIx's search path, which hides a plugin that ompi_info
/// lists.
bool ranks_see_plugin(const Listing& listing) {
    return listing.version.starts_with("4.") ||
           listing_of(fmt::format("timeout 30 mpirun --allow-run-as-root -n 1 ompi_info {}", query))
               .has_plugin;
}

Listing listing_through_launcher() {
    std::error_code ignored;
    const auto launcher =
        std::filesystem::read_symlink("/proc/self/exe", ignored).replace_filename("ibring-run");
    setenv("IBRING_LAUNCHER", launcher.c_str(), 1); // Spares quoting the path for the shell.
    return listing_of(fmt::format("IBRING_MPIRUN=ompi_info \"$IBRING_LAUNCHER\" {}", query));
}

OpenMpi ask_open_mpi(Asking asking) {
    const Listing plain = listing_of(fmt::format("ompi_info --version && ompi_info {}", query));
    if (plain.version.empty()) {
        return {PluginState::no_open_mpi, {}};
    }
    if (plain.has_plugin && (asking == Asking::as_a_rank || ranks_see_plugin(plain))) {
        return {PluginState::found, plain};
    }
    Listing launched = listing_through_launcher();
    launched.version = plain.version;
    return {launched.has_plugin ? PluginState::found_by_launcher : PluginState::not_found, launched};
}

} // namespace

Listing Listing::parse(std::istream& output) {
    Listing listing;
    std::string value;
    for (std::string whole; std::getline(output, whole);) {
        std::string_view line = whole;
        if (consume(line, "Open MPI v")) {
            listing.version = line;
        } else if (consume(line, "mca:btl:ibring:param:btl_ibring_")) {
            listing.has_plugin = true;
            const std::string name(line.substr(0, line.find(':')));
            line.remove_prefix(name.size());
            if (consume(line, ":value:")) {
                value = unquoted(line);
            } else if (consume(line, ":source:") && line != "default") {
                listing.parameters.push_back({name, value, unquoted(line)});
            }
        } else if (listing.complaint.empty() && !line.starts_with("mca:btl:ibring:") &&
                   line.find("ibring") != std::string_view::npos) {
            listing.complaint = line;
        }
    }
    return listing;
}

OpenMpi inspect_open_mpi(Asking asking) {
    OpenMpi found = asking == Asking::not_at_all ? OpenMpi{} : ask_open_mpi(asking);
    std::vector<UserParameter>& listed = found.listing.parameters;
    for (const UserParameter& parameter : environment_parameters()) {
        if (std::ranges::find(listed, parameter.name, &UserParameter::name) == listed.end()) {
            listed.push_back(parameter);
        }
    }
    return found;
}

} // namespace ibring::info
