#include "mca/host_sharing.hpp"

#include "common/os.hpp"

#include <fmt/format.h>

#include <cstdlib>

namespace ibring::mca {
namespace {

/// The boot ID stands for the host, since containers on it may each have a name of their own.
std::string job_on_host(const Job& job) {
    const char* const name = std::getenv("PMIX_NAMESPACE");
    return fmt::format("{} {} {}", boot_id(), job.self >> 32U, name != nullptr ? name : "");
}

Error private_lists(const Error& trouble, std::string_view consequence) {
    return {"", fmt::format("{}, so {}", trouble.cause(), consequence),
            trouble.remedy() + "; or set btl_ibring_host_sharing=0, to do without this note"};
}

} // namespace

std::unique_ptr<HostMemory> join_host(const Job& job, PinLimits limits) {
    if (!job.settings.host_sharing || job.ranks_on_host == 1) {
        return nullptr;
    }
    const Segment::Terms terms{.job = job_on_host(job),
                               .ranks = job.ranks_on_host,
                               .pool_minimum = job.settings.host_pool_min,
                               .pool_maximum = job.settings.host_pool_max};
    try {
        return std::make_unique<HostMemory>(terms, job.counters, limits, [&job](const Error& trouble) {
            job.reporter.note(private_lists(trouble, "this host's free lists grow in private memory"));
        });
    } catch (const std::exception& exception) {
        const Error note = private_lists(as_error(exception),
                                         "each rank has private free lists, and pins only its own share");
        if (job.first_on_host) {
            job.reporter.note(note);
        } else if (job.log.shows(Verbosity::connections)) {
            job.log.write(note.what());
        }
        return nullptr;
    }
}

} // namespace ibring::mca
