// ibring-bench: latency, bandwidth and message rate between pairs of ranks, over any MPI transport.
#include "ibring/error.hpp"
#include "tools/bench/measure.hpp"
#include "tools/bench/report.hpp"
#include "tools/units.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <list>
#include <sstream>

namespace ibring::bench {
namespace {

/// One line on the terminal, which says what is running and is gone before the next row.
class ProgressLine {
public:
    ProgressLine(bool shown, const Case& what, std::size_t index, std::size_t count) : shown_(shown) {
        if (shown_) {
            std::cout << fmt::format("[{}/{}] {} {}\r", index + 1, count, what.test->name,
                                     tools::size_text(what.size))
                      << std::flush;
        }
    }
    ProgressLine(const ProgressLine&) = delete;
    ProgressLine& operator=(const ProgressLine&) = delete;
    ~ProgressLine() {
        if (shown_) {
            std::cout << "\033[K" << std::flush;
        }
    }

private:
    bool shown_;
};

// mpirun gives every rank a pseudo-terminal, wherever its own output goes. So ask about mpirun's, which is
// possible when it is this process's parent; on another host, show no progress.
bool writes_to_terminal() {
    const auto is_terminal = [](const std::filesystem::path& process) {
        std::error_code ignored;
        const std::string target = std::filesystem::read_symlink(process / "fd/1", ignored);
        return target.starts_with("/dev/pts/") || target.starts_with("/dev/tty");
    };
    return isatty(STDOUT_FILENO) == 1 && is_terminal(fmt::format("/proc/{}", getppid()));
}

std::unique_ptr<Report> make_report(const Plan& plan, const Job& job, std::ostream& out) {
    switch (plan.format) {
    case Format::csv:
        return make_csv_report(plan, job, out);
    case Format::json:
        return make_json_report(plan, job, out);
    default:
        return make_table_report(plan, job, out);
    }
}

void check_written(const std::ostream& out, const Plan& plan) {
    if (!out) {
        throw Error("",
                    fmt::format("cannot write {}: {}", plan.output.empty() ? "the output" : plan.output,
                                std::strerror(errno)),
                    "give --output a file that rank 0 can write");
    }
}

/// Each line of input asks for a case. The latest few keep their buffers, and need no new warm-up.
void take_turns(const Plan& plan, Pair pair, const CounterProbe& probe, Report* report) {
    constexpr std::size_t most_kept = 3;
    std::list<Sampler> kept;
    for (std::string line; std::getline(std::cin, line);) {
        const Case what = parse_turn(line);
        auto sampler = std::ranges::find(kept, what, &Sampler::what);
        if (sampler == kept.end()) {
            if (kept.size() == most_kept) {
                kept.pop_front();
            }
            sampler = kept.emplace(kept.end(), what, plan, pair, probe);
        }
        const Result result = sampler->measure();
        if (report != nullptr) {
            report->add(result);
        }
    }
}

/// Only rank 0 has a report.
void run_cases(const Plan& plan, Pair pair, const CounterProbe& probe, Report* report) {
    if (plan.turns) {
        take_turns(plan, pair, probe, report);
        return;
    }
    const bool show_progress = report != nullptr && writes_to_terminal();
    for (std::size_t i = 0; i < plan.cases.size(); ++i) {
        std::optional<ProgressLine> line(std::in_place, show_progress, plan.cases[i], i, plan.cases.size());
        const Result result = Sampler(plan.cases[i], plan, pair, probe).measure();
        line.reset();
        if (report != nullptr) {
            report->add(result);
        }
    }
}

void lead(const Plan& plan, const Job& job, Pair pair, const CounterProbe& probe) {
    if (plan.counters && !job.over_ibring) {
        throw Error("", "--counters reads ibring's counters, but another transport carries the messages",
                    "start the job with ibring-run, or leave --counters out");
    }
    std::ofstream file;
    if (!plan.output.empty()) {
        file.open(plan.output);
        check_written(file, plan);
    }
    std::ostream& out = file.is_open() ? file : std::cout;
    const std::unique_ptr<Report> report = make_report(plan, job, out);
    run_cases(plan, pair, probe, report.get());
    report->finish();
    check_written(out.flush(), plan);
}

void run(const Plan& plan, Pair pair) {
    if (plan.instructions) {
        mark_instructions(pair);
        return;
    }
    const std::vector<std::string> components = loaded_components();
    const CounterProbe probe(std::ranges::count(components, "btl/ibring") != 0);
    const Job job = meet(pair, probe, components);
    if (pair.rank == 0) {
        lead(plan, job, pair, probe);
    } else {
        run_cases(plan, pair, probe, nullptr);
    }
}

int run_job(const Plan& plan) {
    MPI_Init(nullptr, nullptr);
    Pair pair{};
    MPI_Comm_rank(MPI_COMM_WORLD, &pair.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &pair.ranks);
    const bool paired = pair.ranks % 2 == 0;
    if (paired) {
        try {
            run(plan, pair);
        } catch (const std::exception& error) {
            std::cerr << fmt::format("ibring-bench: rank {}: {}\n", pair.rank, error.what());
            MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
        }
    } else if (pair.rank == 0) {
        std::cerr << fmt::format("ibring-bench: needs an even number of ranks, not {}. "
                                 "Start it like this: ibring-run -n 2 ibring-bench\n",
                                 pair.ranks);
    }
    MPI_Finalize();
    return paired ? EXIT_SUCCESS : usage_status;
}

} // namespace
} // namespace ibring::bench

int main(int argc, char** argv) {
    // The command line is read before MPI_Init, so that --help needs no job. Under mpirun, rank 0 answers
    // alone; the others end well, or mpirun might kill it before it has spoken.
    const char* rank = std::getenv("OMPI_COMM_WORLD_RANK");
    const bool speaks = rank == nullptr || std::string_view(rank) == "0";
    std::ostringstream unheard;
    const auto line = ibring::bench::parse_command_line(argc, argv, speaks ? std::cout : unheard,
                                                        speaks ? std::cerr : unheard);
    if (!line.plan) {
        return speaks ? line.status : EXIT_SUCCESS;
    }
    return ibring::bench::run_job(*line.plan);
}
