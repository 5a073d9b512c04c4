#include "mca/selection.hpp"

#include "common/owned.hpp"
#include "config/device_table.hpp"
#include "fabric/ucx/load_environment.hpp"

#include <fmt/format.h>

#include <cstdlib>
#include <dlfcn.h>

namespace ibring::mca {
namespace {

void apply_device_table(Job& job, const DeviceIdentity& device) {
    for (const auto& applied : DeviceTable::load(job.settings).apply(job.settings, device, job.given)) {
        if (job.log.shows(Verbosity::connections)) {
            job.log.write(fmt::format("{} = {}, from {}", applied.name, applied.value, applied.where));
        }
    }
    validate(job.settings);
}

Selection select_verbs(Job& job, const verbs::Discovery& discovery) {
    const verbs::Device& nearest = discovery.device(discovery.rails.front());
    apply_device_table(job, {nearest.vendor, nearest.part, nearest.driver});
    return {.fabric = FabricChoice::verbs, .module = make_verbs_module(job, discovery)};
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
        reinterpret_cast<decltype(&ibring_make_ucx_module)>(dlsym(library, "ibring_make_ucx_module"));
    if (make == nullptr) {
        throw Error("", "ibring_ucx.so does not belong to this mca_btl_ibring.so", "install ibring again");
    }
    apply_device_table(job, DeviceIdentity::ucx());
    return {.fabric = FabricChoice::ucx, .module = std::unique_ptr<Module>(make(job))};
}

Selection fall_back_to_ucx(Job& job, const verbs::Problem& problem) {
    try {
        Selection selection = select_ucx(job);
        if (job.first_in_job()) {
            job.reporter.note(
                {problem.device,
                 problem.cause + "; ibring is using UCX instead, which may be far slower between hosts",
                 problem.remedy + "; or set btl_ibring_fabric to ucx, to choose it without this note"});
        }
        return selection;
    } catch (const Error& error) {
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
    const verbs::Discovery discovery = verbs::discover(settings);
    if (!discovery.rails.empty()) {
        return select_verbs(job, discovery);
    }
    const verbs::Problem& problem = discovery.problem.value();
    if (settings.fabric == FabricChoice::verbs || !settings.if_include.empty()) {
        throw problem.error();
    }
    if (job.named) {
        return fall_back_to_ucx(job, problem);
    }
    if (job.log.shows(Verbosity::connections)) {
        job.log.write(fmt::format("not used: {}", problem.error().what()));
    }
    return std::nullopt;
}

} // namespace ibring::mca
