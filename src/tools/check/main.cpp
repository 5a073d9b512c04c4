// ibring-check: an acceptance test of the fabric between a job's hosts.
#include "common/os.hpp"
#include "common/printable.hpp"
#include "tools/check/conductor.hpp"
#include "tools/check/options.hpp"
#include "tools/check/reports.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>

namespace ibring::check {
namespace {

Error unwritable(const std::string& file) {
    return {"", fmt::format("cannot write {}: {}", file, std::strerror(errno)),
            "name a file in a folder that exists on the job's first host"};
}

/// Asked before the check, which may be long. It leaves an existing file as it is.
void check_writable(const std::string& file) {
    std::error_code ignored;
    const std::filesystem::path path = std::filesystem::absolute(file, ignored);
    errno = EISDIR;
    if (!file.empty() && file != "-" &&
        (std::filesystem::is_directory(path, ignored) ||
         access((std::filesystem::exists(path, ignored) ? path : path.parent_path()).c_str(), W_OK) != 0)) {
        throw unwritable(file);
    }
}

void write(const std::string& file, const std::string& text) {
    std::ofstream opened;
    if (file != "-") {
        opened.open(file);
    }
    if (!((file == "-" ? std::cout : opened) << text << std::flush)) {
        throw unwritable(file);
    }
}

void say(const Error& error) {
    fmt::print(stderr, "ibring-check on {}: {}.\n", printable(host_name()),
               printable(error.device_and_cause()));
    if (!error.remedy().empty()) {
        fmt::print(stderr, "  Remedy: {}.\n", error.remedy());
    }
}

void check_job(const Team& team, const Options& options) {
    if (team.size() < 2) {
        throw Error(
            "", "the job has only one host, so there is no path to test",
            "start a rank on each host: ibring-run --hostfile hosts --map-by ppr:1:node ibring-check");
    }
    for (const std::string& file : {options.json_file, options.svg_file, options.tune_file}) {
        check_writable(file);
    }
}

Status lead(Team& team, Member& self, const Options& options) {
    const auto progress = [&](const std::string& step) {
        if (!options.quiet) {
            fmt::print(stderr, "[ibring-check] {}\n", step);
        }
    };
    const Results results = conduct(team, self, options.criteria, progress);
    const Verdict verdict = judge(results, options.criteria);
    if (options.json_file != "-" && options.svg_file != "-" && options.tune_file != "-") {
        write("-", as_table(results, verdict));
    }
    if (!options.json_file.empty()) {
        write(options.json_file, as_json(results, verdict));
    }
    if (!options.svg_file.empty()) {
        write(options.svg_file, as_svg(results, verdict));
    }
    if (!options.tune_file.empty() && verdict.faults() != 0) {
        say(Error("", "no device file is written, since the check has failed",
                  "mend the faults, or leave those hosts out"));
    } else if (!options.tune_file.empty()) {
        progress("measuring the adapters");
        write(options.tune_file, as_device_file(conduct_tuning(team, self), host_name()));
    }
    return verdict.faults() == 0 ? passed : faults_found;
}

Status take_part(Team& team, const Options& options, info::OpenMpi open_mpi) {
    if (!options.tune_file.empty()) {
        open_mpi.listing.parameters.push_back({"max_inline", std::to_string(most_inline_tried), "--tune"});
    }
    Member self(team, info::examine_host(std::move(open_mpi)),
                std::chrono::duration_cast<Time>(std::chrono::duration<double>(options.seconds)));
    if (team.index() != 0) {
        follow_orders(team, self);
        return passed;
    }
    try {
        check_job(team, options);
    } catch (const Error& error) {
        say(error);
        dismiss(team);
        return bad_input;
    }
    const Status status = lead(team, self, options);
    dismiss(team);
    return status;
}

Status run(int argc, char** argv) {
    const char* const rank = std::getenv("PMIX_RANK");
    const Options options = parse_options(argc, argv, rank == nullptr || std::string_view(rank) == "0");
    if (options.exit) {
        return *options.exit;
    }
    // Before the team changes Open MPI's environment for its own messages.
    info::OpenMpi open_mpi = info::inspect_open_mpi(info::Asking::as_a_rank);
    Team team{std::chrono::seconds(options.timeout)};
    const Status status = team.is_member() ? take_part(team, options, std::move(open_mpi)) : passed;
    team.finish();
    return status;
}

} // namespace
} // namespace ibring::check

int main(int argc, char** argv) {
    try {
        return ibring::check::run(argc, argv);
    } catch (const ibring::Error& error) {
        ibring::check::say(error);
    } catch (const std::exception& error) {
        std::cerr << "ibring-check: " << error.what() << '\n';
    }
    return ibring::check::bad_input; // mpirun then ends the other ranks.
}
