#include "sim/campaign.hpp"

#include "sim/fabric/check.hpp"
#include "sim/workload/scenario.hpp"

#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <system_error>

namespace ibring::sim {
namespace {

struct SharedProgress {
    std::uint64_t seed;
    CampaignResult result;
};

[[noreturn]] void run_seeds(SharedProgress& progress, std::uint64_t end, bool verbose) {
    // Each seed frees all that it allocated. Keeping the pages saves faulting them in again.
    mallopt(M_TRIM_THRESHOLD, 256 * mib);
    mallopt(M_MMAP_THRESHOLD, 16 * mib);
    const rlimit no_core{0, 0};
    setrlimit(RLIMIT_CORE, &no_core);
    const itimerval cpu_time_for_a_seed{.it_value = {.tv_sec = 10}};

    for (; progress.seed != end; ++progress.seed) {
        setitimer(ITIMER_VIRTUAL, &cpu_time_for_a_seed, nullptr);
        try {
            const Outcome outcome = Scenario(progress.seed, verbose).run();
            for (const CounterInfo& counter : counter_table) {
                progress.result.totals.*counter.field += outcome.totals.*counter.field;
            }
        } catch (const std::exception& error) {
            violation("the transport threw: {}", error.what());
        }
    }
    std::exit(0); // Not _exit: a leak checker reports from an exit handler.
}

} // namespace

CampaignResult run_campaign(std::uint64_t first_seed, std::uint64_t seeds, bool verbose) {
    void* page =
        mmap(nullptr, sizeof(SharedProgress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) {
        throw std::system_error(errno, std::generic_category(), "mmap");
    }
    SharedProgress& progress = *new (page) SharedProgress{first_seed};
    const std::uint64_t end = first_seed + seeds;
    while (progress.seed != end) {
        std::fflush(stdout);
        const pid_t child = fork();
        if (child == 0) {
            run_seeds(progress, end, verbose);
        }
        int status = 0;
        if (child < 0 || waitpid(child, &status, 0) < 0) {
            throw std::system_error(errno, std::generic_category(), "running the seeds");
        }
        if (status == 0) {
            break;
        }
        ++progress.result.failures;
        if (progress.seed == end) {
            fmt::print(stderr, "the seeds ended, but a check at exit failed\n");
        } else {
            fmt::print(stderr, "seed {0} failed ({1}); replay it with: ibring-sim --seed {0} --verbose\n",
                       progress.seed++, WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "see above");
        }
    }
    const CampaignResult result = progress.result;
    munmap(page, sizeof(SharedProgress));
    return result;
}

} // namespace ibring::sim
