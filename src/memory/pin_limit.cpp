#include "memory/pin_limit.hpp"

#include "common/os.hpp"
#include "common/text.hpp"
#include "memory/address_range.hpp"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

namespace ibring {
namespace {

/// Root in a user namespace seems to have every capability, but the kernel still applies the limit.
bool may_lock_without_limit() {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
    return syscall(SYS_capget, &header, sets.data()) == 0 &&
           (sets[0].effective & (1U << CAP_IPC_LOCK)) != 0 && !in_user_namespace();
}

bool lists_memory(std::string_view controllers) {
    return std::ranges::count(split(controllers, ','), "memory") != 0;
}

/// This process's group in the hierarchy of version 2, or in version 1's for memory. Empty if it has none.
std::filesystem::path own_group(const std::string& process, bool version_2) {
    std::ifstream groups(process + "/cgroup");
    std::string number;
    std::string controllers;
    std::string path;
    while (std::getline(groups, number, ':') && std::getline(groups, controllers, ':') &&
           std::getline(groups, path)) {
        if (version_2 ? controllers.empty() : lists_memory(controllers)) {
            return path;
        }
    }
    return {};
}

/// The folders of this process's groups and of those above them, as far as they are mounted.
std::vector<std::filesystem::path> group_folders(const std::string& process) {
    std::vector<std::filesystem::path> folders;
    std::ifstream mounts(process + "/mountinfo");
    // A line reads "id parent device root mount-point options [tag...] - type source options".
    for (std::string line; std::getline(mounts, line);) {
        const std::vector<std::string_view> words = split(line, ' ');
        const std::string_view type = words.size() >= 10 ? words[words.size() - 3] : "";
        if (type != "cgroup2" && (type != "cgroup" || !lists_memory(words.back()))) {
            continue;
        }
        folders.emplace_back(words[4]);
        for (const auto& step : own_group(process, type == "cgroup2").lexically_relative(words[3])) {
            if (step == "..") {
                break;
            }
            folders.push_back(folders.back() / step);
        }
    }
    return folders;
}

} // namespace

std::optional<std::size_t> cgroup_memory_limit(const std::string& process) {
    std::optional<std::size_t> least;
    for (const std::filesystem::path& folder : group_folders(process)) {
        for (const char* const file : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
            if (const auto limit = parse_number(first_line(folder / file))) {
                least = std::min<std::size_t>(*limit, least.value_or(SIZE_MAX));
            }
        }
    }
    return least;
}

std::optional<std::size_t> locked_memory_limit() {
    rlimit limit{};
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY ||
        may_lock_without_limit()) {
        return std::nullopt;
    }
    return limit.rlim_cur;
}

std::size_t share_of_host_memory(std::size_t ranks_on_host) {
    const auto pages = std::min(static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)),
                                cgroup_memory_limit().value_or(SIZE_MAX) / page_size());
    return pages / 2 / std::max<std::size_t>(ranks_on_host, 1) * page_size();
}

std::size_t default_pin_limit(std::size_t ranks_on_host) {
    return PinLimits::of({}, ranks_on_host, true).own();
}

PinLimits PinLimits::of(const Settings& settings, std::size_t ranks_on_host, bool pins_pages) {
    const bool host_limit_given = settings.host_pinned_limit != 0;
    const std::size_t host = host_limit_given ? settings.host_pinned_limit : share_of_host_memory(1);
    const std::size_t share = host / std::max<std::size_t>(ranks_on_host, 1) / page_size() * page_size();
    if (const std::size_t given = settings.pinned_limit; given != 0) {
        return {host_limit_given ? std::min(share, given) : given, given};
    }
    return {share, pins_pages ? std::min(host, locked_memory_limit().value_or(host)) : host};
}

} // namespace ibring
