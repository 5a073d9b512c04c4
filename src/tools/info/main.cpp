// ibring-info: whether this host can run ibring, and if not, why not.
#include "common/release.hpp"
#include "tools/info/findings.hpp"
#include "tools/number_option.hpp"

#include <CLI/CLI.hpp>

#include <iostream>

namespace {

enum Status { ready = 0, not_ready = 1, bad_input = 2 };

int run(int argc, char** argv) {
    using namespace ibring::info;
    Requirements required;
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
    app.add_option("--require-rails", required.rails, "Not ready with fewer rails")
        ->type_name("COUNT")
        ->check(ibring::tools::between(1, 4));
    app.add_option("--require-rate", required.gbits, "Not ready if a rail is slower")
        ->type_name("GBITS")
        ->check(ibring::tools::between(0, 1e6));
    app.add_option("--require-mtu", required.mtu, "Not ready if a rail's RDMA MTU, at most 4096, is smaller")
        ->type_name("BYTES")
        ->check(ibring::tools::between(256, 4096));
    app.add_flag("--require-cache", required.cache, "Not ready without the registration cache");
    app.footer(
        "Exit status: 0 if a job would run on this host's adapters, and every requirement is met; 1 if not;\n"
        "2 for a bad option, parameter or device file.");
    try {
        app.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
        return app.exit(error) == 0 ? ready : bad_input;
    }

    const Findings findings =
        examine_host(inspect_open_mpi(no_mpi ? Asking::not_at_all : Asking::fully), required);
    std::cout << (json ? as_json(findings) : as_text(findings, all_parameters));
    if (!findings.errors.empty()) {
        return bad_input;
    }
    return findings.usable() ? ready : not_ready;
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
