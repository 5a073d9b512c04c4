#include "mca/selection.hpp"

#include "common/owned.hpp"
#include "config/device_table.hpp"
#include "fabric/ucx/load_environment.hpp"
#include "fabric/verbs/fabric.hpp"
#include "mca/ucx_fabric.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <dlfcn.h>

namespace ibring::mca {
namespace {

/// Devices and device files are the host's, so one rank speaks for it.
void warn_for_host(const Job& job, const Error& error) {
    if (job.first_on_host && !job.alone) {
        job.reporter.warning(error);
    } else if (job.log.shows(Verbosity::connections)) {
        job.log.write(error.what());
    }
}

DeviceTable load_device_table(const Job& job) {
    DeviceTable table = DeviceTable::load(job.settings);
    if (job.first_on_host) {
        std::ranges::for_each(table.warnings(), job.log.warn);
    }
    return table;
}

void apply_device_table(Job& job, const DeviceTable& table, const DeviceIdentity& device) {
    for (const auto& applied : table.apply(job.settings, device, job.given)) {
        if (job.log.shows(Verbosity::connections)) {
            job.log.write(fmt::format("{} = {}, from {}", applied.name, applied.value, applied.where));
        }
    }
    validate(job.settings);
}

Selection select_verbs(Job& job, verbs::Discovery discovery) {
    const DeviceTable table = load_device_table(job);
    verbs::assign_profiles(discovery, table, job.given);
    auto fabric = verbs::start_fabric(discovery, job.log, job.self);
    for (const Error& lost : discovery.warnings) {
        warn_for_host(job, {lost.device(),
                            fmt::format("{}; the job goes on over {}", lost.cause(),
                                        fmt::join(discovery.rail_names(), ", ")),
                            lost.remedy()});
    }
    job.port_trouble = discovery.trouble();
    apply_device_table(job, table, discovery.device(discovery.rails.front()).identity());
    const std::string setup = fmt::format("fabric=verbs device={} connector={}",
                                          fmt::join(discovery.rail_names(), ","), discovery.connector_name());
    auto adapter = std::make_unique<FabricAdapter<verbs::VerbsFabric>>(std::move(fabric));
    return {.fabric = FabricChoice::verbs,
            .module = std::make_unique<Module>(job, std::move(adapter), setup)};
}

/// The folder of the plugin's file, which a package may have linked to from elsewhere.
std::string plugin_folder() {
    Dl_info plugin{};
    dladdr(reinterpret_cast<void*>(&plugin_folder), &plugin);
    const Owned<char, std::free> resolved(realpath(plugin.dli_fname, nullptr));
    const std::string path = resolved ? resolved.get() : plugin.dli_fname;
    return path.substr(0, path.rfind('/'));
}

// Only a job that uses UCX loads its libraries, whose constructors act on the whole process. They stay
// loaded, because UCX leaves handlers behind.
Selection select_ucx(Job& job) {
    void* library = [] {
        const ucx::LoadEnvironment quiet;
        return dlopen((plugin_folder() + "/ibring_ucx.so").c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    }();
    if (library == nullptr) {
        throw Error("", fmt::format("the UCX fabric cannot be loaded ({})", dlerror()),
                    "install UCX, and an ibring that was built with it");
    }
    const auto make =
        reinterpret_cast<decltype(&ibring_make_ucx_fabric)>(dlsym(library, "ibring_make_ucx_fabric"));
    if (make == nullptr) {
        throw Error("", "ibring_ucx.so does not belong to this mca_btl_ibring.so", "install ibring again");
    }
    apply_device_table(job, load_device_table(job), DeviceIdentity::ucx());
    std::unique_ptr<AnyFabric> fabric(make(job.settings, job.log, job.self));
    return {.fabric = FabricChoice::ucx,
            .module = std::make_unique<Module>(job, std::move(fabric), "fabric=ucx")};
}

void note_unused(const Job& job, const Error& why) {
    if (job.log.shows(Verbosity::connections)) {
        job.log.write(fmt::format("not used: {}", why.what()));
    }
}

std::optional<Selection> fall_back_to_ucx(Job& job, const verbs::Problem& problem) {
    try {
        Selection selection = select_ucx(job);
        if (job.first_in_job() && !job.alone) {
            job.reporter.note(
                {problem.device,
                 problem.cause + "; ibring is using UCX instead, which may be far slower between hosts",
                 problem.remedy + "; or set btl_ibring_fabric to ucx, to choose it without this note"});
        }
        return selection;
    } catch (const Error& error) {
        if (job.alone) {
            return std::nullopt;
        }
        throw Error(problem.device, fmt::format("{}; and {}", problem.cause, error.cause()),
                    fmt::format("{}; or {}", problem.remedy, error.remedy()));
    }
}

} // namespace

std::optional<Selection> select_fabric(Job& job) {
    const Settings& settings = job.settings;
    if (settings.fabric == FabricChoice::ucx) {
        return select_ucx(job);
    }
    const auto local_rank = static_cast<std::size_t>(opal_process_info.my_local_rank);
    verbs::Discovery discovery;
    try {
        discovery = verbs::discover(settings, {local_rank, job.ranks_on_host});
        if (discovery.rails.empty()) {
            job.port_trouble = discovery.trouble();
            if (settings.fabric == FabricChoice::verbs || !settings.if_include.empty()) {
                throw discovery.problem.value().error();
            }
        }
    } catch (const Error& error) {
        // A site's settings for its compute nodes also meet lone programs on a login node.
        if (!job.alone) {
            throw;
        }
        job.port_trouble = error.device_and_cause();
        note_unused(job, error);
        return std::nullopt;
    }
    if (!discovery.rails.empty()) {
        return select_verbs(job, std::move(discovery));
    }
    const verbs::Problem& problem = discovery.problem.value();
    if (job.named) {
        return fall_back_to_ucx(job, problem);
    }
    using Kind = verbs::Problem::Kind;
    if (problem.kind != Kind::no_device && problem.kind != Kind::not_selected &&
        problem.kind != Kind::unsupported) {
        warn_for_host(job, {problem.device,
                            problem.cause + "; no port is usable, so the job goes on without ibring",
                            problem.remedy});
    } else {
        note_unused(job, problem.error());
    }
    return std::nullopt;
}

} // namespace ibring::mca
