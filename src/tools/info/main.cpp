// ibring-info: whether this host can run ibring, and if not, why not.
#include "common/release.hpp"
#include "tools/info/findings.hpp"

#include <CLI/CLI.hpp>

#include <iostream>

namespace {

enum Status { ready = 0, no_usable_port = 1, bad_input = 2 };

int run(int argc, char** argv) {
    bool json = false;
    bool all_parameters = false;
    bool no_mpi = false;
    CLI::App app(
        "Shows this host's RDMA devices as the ibring plugin sees them, and what is wrong with any that\n"
        "it cannot use. MCA parameters in the environment and in Open MPI's files apply.",
        "ibring-info");
    app.set_version_flag("--version", "ibring-info " + ibring::release_name());
    app.add_flag("--json", json, "Write JSON");
    app.add_flag("--parameters", all_parameters, "List every parameter's value on each device");
    app.add_flag("--no-mpi", no_mpi,
                 "Do not run ompi_info: quicker, but Open MPI's parameter files go unread");
    app.footer(
        "Exit status: 0 if a port is usable; 1 if none is; 2 for a bad option, parameter or device file.");
    try {
        app.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
        return app.exit(error) == 0 ? ready : bad_input;
    }

    using namespace ibring::info;
    const Findings findings = examine_host(inspect_open_mpi(!no_mpi));
    std::cout << (json ? as_json(findings) : as_text(findings, all_parameters));
    if (!findings.errors.empty()) {
        return bad_input;
    }
    return findings.usable() ? ready : no_usable_port;
}

} // namespace

int main(int argc, char** argv) {
    try {
        return run(argc, argv);
    } catch (const std::exception& error) {
        std::cerr << "ibring-info: " << error.what() << '\n';
        return bad_input;
    }
}
