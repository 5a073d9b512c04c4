#include "tools/check/options.hpp"

#include "common/release.hpp"
#include "tools/number_option.hpp"

#include <CLI/CLI.hpp>

namespace ibring::check {

using tools::between;

Options parse_options(int argc, char** argv, bool speaks) {
    Options options;
    Criteria& criteria = options.criteria;
    CLI::App app("Tests every pair of hosts on every rail, and names the host, port or pair at fault.\n"
                 "Start one rank on each host:\n\n"
                 "  ibring-run --hostfile hosts --map-by ppr:1:node --bind-to none ibring-check\n",
                 "ibring-check");
    app.set_version_flag("--version", "ibring-check " + release_name());
    app.add_option("--json", options.json_file, "Write every measurement to FILE; - replaces the table")
        ->type_name("FILE");
    app.add_option("--svg", options.svg_file, "Draw a heat map of each rail in FILE")->type_name("FILE");
    app.add_option("--tune", options.tune_file,
                   "If the check passes, measure the adapters and write a device file")
        ->type_name("FILE");
    app.add_option("--tolerance", criteria.tolerance,
                   "How much slower than its rail's good paths a path may be (30)")
        ->type_name("PERCENT")
        ->check(between(0, 100));
    app.add_option("--min-rate", criteria.min_gbits, "The bandwidth that every path must reach")
        ->type_name("GBITS")
        ->check(between(0, 1e6));
    app.add_option("--max-latency", criteria.max_latency_us, "The longest round trip that a path may have")
        ->type_name("US")
        ->check(between(0, 1e9));
    app.add_flag("--allow-differences", criteria.allow_differences,
                 "Hosts whose release, settings or ports differ are noted, and are no fault");
    app.add_option("--time", options.seconds, "For each measurement of a path (0.02)")
        ->type_name("SECONDS")
        ->check(between(0, 10));
    app.add_option("--timeout", options.timeout, "Give up on a host that is silent for this long (300)")
        ->type_name("SECONDS")
        ->check(between(1, 1e6));
    app.add_flag("--quiet", options.quiet, "Show no progress");
    app.footer("Exit status: 0 if all is sound; 1 if a fault was found; 2 if the check could not run.");
    try {
        app.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
        options.exit = (speaks ? app.exit(error) : error.get_exit_code()) == 0 ? passed : bad_input;
    }
    return options;
}

} // namespace ibring::check
