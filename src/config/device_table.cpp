#include "config/device_table.hpp"

#include "common/text.hpp"
#include "config/device_file.hpp"
#include "config/parameters.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>

namespace ibring {
namespace {

constexpr std::string_view built_in_text =
#include "devices.ini.inc"
    ;

constexpr std::size_t longest_file = mib;

std::string read_file(const std::string& path) {
    const auto refuse = [&](std::string_view reason) {
        return Error("", fmt::format("cannot read the device file {}: {}", path, reason),
                     "put a readable device file there on every host, or correct btl_ibring_device_file");
    };
    std::error_code failure;
    // Opening a FIFO would wait for a writer.
    if (!std::filesystem::is_regular_file(path, failure)) {
        throw refuse(failure ? failure.message() : "it is not a regular file");
    }
    std::ifstream file(path, std::ios::binary);
    std::string text(longest_file + 1, '\0');
    file.read(text.data(), static_cast<std::streamsize>(text.size()));
    if (!file.eof()) {
        throw refuse(file ? "it is longer than 1 MiB" : std::strerror(errno));
    }
    text.resize(static_cast<std::size_t>(file.gcount()));
    return text;
}

template <typename T>
bool admits(const std::vector<T>& list, const T& value) {
    return list.empty() || std::ranges::find(list, value) != list.end();
}

} // namespace

DeviceTable DeviceTable::load(const Settings& settings, std::string_view site_file) {
    DeviceTable table;
    table.add(built_in_text, "built-in devices.ini");
    std::error_code failure;
    // A file that cannot even be looked at may be there: reading it reports why not.
    if (std::filesystem::exists(site_file, failure) || failure) {
        table.add(read_file(std::string(site_file)), site_file);
    }
    if (!settings.device_file.empty()) {
        table.add(read_file(settings.device_file), settings.device_file);
    }
    return table;
}

void DeviceTable::add(std::string_view text, std::string_view origin) {
    DeviceFile file = parse_device_file(text, origin);
    std::ranges::move(file.sections, std::back_inserter(sections_));
    std::ranges::move(file.warnings, std::back_inserter(warnings_));
}

std::vector<const DeviceTable::Section*> DeviceTable::matching(const DeviceIdentity& device) const {
    std::vector<const Section*> found;
    for (const Section& section : sections_) {
        if (admits(section.vendors, device.vendor) && admits(section.parts, device.part) &&
            admits(section.drivers, lower_case(device.driver))) {
            found.push_back(&section);
        }
    }
    return found;
}

std::vector<DeviceTable::Default> DeviceTable::apply(Settings& settings, const DeviceIdentity& device,
                                                     const ParameterNames& given) const {
    std::vector<Default> applied;
    ParameterNames chosen = given;
    for (const Section* section : matching(device)) {
        for (const Default& entry : section->defaults) {
            if (!given.contains(entry.name)) {
                set_parameter(settings, entry.name, entry.value);
                std::erase_if(applied, [&](const Default& earlier) { return earlier.name == entry.name; });
                applied.push_back(entry);
                chosen.insert(entry.name);
            }
        }
    }
    // The table's values push the general defaults aside, and the user's then push both.
    reconcile(settings, chosen);
    reconcile(settings, given);
    return applied;
}

} // namespace ibring
