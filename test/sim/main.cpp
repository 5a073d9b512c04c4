// ibring-sim: random jobs on the simulated fabric, and the figures that it measures.
#include "ibring/settings.hpp"
#include "sim/campaign.hpp"
#include "sim/figures.hpp"

#include <CLI/CLI.hpp>
#include <fmt/core.h>

namespace ibring::sim {
namespace {

double in_mib(std::size_t bytes) {
    return static_cast<double>(bytes) / mib;
}

void print_scale() {
    const SparseJob sparse = measure_sparse_job(100'000, 26);
    fmt::print("Simulated: one rank among 100000, with 26 neighbours, pins {:.2f} MiB "
               "and takes {:.1f} B of heap for each silent peer.\n\n",
               in_mib(sparse.pinned_peak), sparse.heap_per_silent_peer);
    fmt::print("{:>15} {:>12} {:>28} {:>22}\n", "peers met", "pinned MiB", "fabric calls an idle pass",
               "real ns an idle pass");
    for (const std::size_t peers : {10, 4096, 10'000}) {
        const DenseJob dense = measure_dense_job(peers);
        fmt::print("{:>15} {:>12.2f} {:>28.2f} {:>22.0f}\n", peers, in_mib(dense.pinned_peak),
                   dense.fabric_calls_per_idle_pass, dense.nanoseconds_per_idle_pass);
    }
    fmt::print("\nOne small message each way between rank 0 and every peer:\n");
    fmt::print("{:>8} {:>8} {:>12} {:>12} {:>20} {:>18}\n", "peers", "at once", "queue pairs", "pinned MiB",
               "heap B a quiet peer", "real ns a message");
    for (const auto [peers, at_once] :
         {std::array<std::size_t, 2>{1000, 1000}, {10'000, 10'000}, {100'000, 10'000}}) {
        const Crowd crowd = measure_crowd(peers, at_once);
        fmt::print("{:>8} {:>8} {:>12} {:>12.2f} {:>20.0f} {:>18.0f}\n", peers, at_once, crowd.queue_pairs,
                   in_mib(crowd.pinned_peak), crowd.heap_per_quiet_peer, crowd.nanoseconds_per_message);
    }
    const Gather gather = measure_gather(4096, 8);
    fmt::print("\nA gather of 8 B from 4096 ranks stalls a sender at most {} times. The root pins {:.2f} MiB "
               "before, {:.2f} at most, and {:.2f} after.\n",
               gather.most_stalls, in_mib(gather.pinned_before), in_mib(gather.pinned_peak),
               in_mib(gather.pinned_after));
}

void print_overlap() {
    fmt::print("Simulated: a 64 MiB get at 100 Gb/s, with registering as slow as the wire.\n\n");
    fmt::print("{:>14} {:>10} {:>10} {:>28}\n", "pipeline_depth", "fresh us", "reused us",
               "fresh over reused bandwidth");
    for (const std::size_t depth : {std::size_t{1}, std::size_t{2}, Settings{}.pipeline_depth}) {
        const Overlap overlap = measure_overlap(64 * mib, depth);
        fmt::print("{:>14} {:>10} {:>10} {:>28.3f}\n", depth, overlap.fresh.count() / 1000,
                   overlap.reused.count() / 1000, overlap.bandwidth_ratio());
    }
}

int print_campaign(std::uint64_t first_seed, std::uint64_t seeds, bool verbose) {
    const CampaignResult result = run_campaign(first_seed, seeds, verbose);
    for (const CounterInfo& counter : counter_table) {
        if (counter.kind == CounterKind::count) {
            fmt::print("{}={} ", counter.name, result.totals.*counter.field);
        }
    }
    fmt::print("\n{} of {} seeds failed\n", result.failures, seeds);
    return result.failures == 0 ? 0 : 1;
}

int run(int argc, char** argv) {
    std::uint64_t seed = 1;
    std::uint64_t seeds = 1;
    bool verbose = false;
    bool scale = false;
    bool overlap = false;
    CLI::App app("Runs ibring's protocol for many ranks on a simulated fabric that misbehaves.",
                 "ibring-sim");
    app.add_option("--seed", seed, "The first seed")->check(CLI::NonNegativeNumber)->capture_default_str();
    app.add_option("--seeds", seeds, "How many seeds to run")
        ->check(CLI::PositiveNumber)
        ->capture_default_str();
    app.add_flag("--verbose", verbose, "Print the plan and every step");
    app.add_flag("--scale", scale, "Measure memory and idle work in large jobs instead");
    app.add_flag("--overlap", overlap, "Measure a fresh buffer against a reused one instead");
    CLI11_PARSE(app, argc, argv);

    if (scale) {
        print_scale();
    }
    if (overlap) {
        print_overlap();
    }
    return scale || overlap ? 0 : print_campaign(seed, seeds, verbose);
}

} // namespace
} // namespace ibring::sim

int main(int argc, char** argv) {
    try {
        return ibring::sim::run(argc, argv);
    } catch (const std::exception& error) {
        std::fprintf(stderr, "ibring-sim: %s\n", error.what());
        return 1;
    }
}
