// Defaults that depend on the adapter. docs/device-table.md describes the file format.
#pragma once

#include "config/parameters.hpp"
#include "ibring/settings.hpp"

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ibring {

/// What the table's sections are matched against.
struct DeviceIdentity {
    std::uint32_t vendor = 0; ///< ibv_device_attr::vendor_id
    std::uint32_t part = 0;   ///< ibv_device_attr::vendor_part_id
    std::string driver;       ///< "mlx5_core", "rxe", ...; empty when unknown.

    /// The UCX fabric has a section of its own, whatever hardware UCX drives.
    static DeviceIdentity ucx() { return {.driver = "ucx"}; }
};

/// Read when it exists; btl_ibring_device_file names one more.
inline constexpr std::string_view site_device_file = "/etc/ibring/devices.ini";

class DeviceTable {
public:
    struct Default {
        std::string name;  ///< A parameter, without "btl_ibring_".
        std::string value; ///< As written.
        std::string where; ///< "FILE:LINE"
    };

    struct Section {
        std::string title;
        std::string where;
        std::vector<std::uint32_t> vendors; ///< An empty list matches any.
        std::vector<std::uint32_t> parts;
        std::vector<std::string> drivers;
        bool tested = true;
        std::vector<Default> defaults;
    };

    /// The built-in table, then `site_file` if it exists, then settings.device_file. Throws Error.
    static DeviceTable load(const Settings& settings, std::string_view site_file = site_device_file);

    /// Appends the sections of one file, which `origin` names in messages. Throws Error.
    void add(std::string_view text, std::string_view origin);

    /// What was wrong in the files, but did not stop them from being read.
    [[nodiscard]] const std::vector<Error>& warnings() const { return warnings_; }

    /// The sections that match, in the order in which they apply.
    [[nodiscard]] std::vector<const Section*> matching(const DeviceIdentity& device) const;

    /// Gives the device's defaults to the parameters that the user has not `given`, reconciles the rest with
    /// both, and returns the defaults that were used. The caller validates the result.
    std::vector<Default> apply(Settings& settings, const DeviceIdentity& device,
                               const ParameterNames& given) const;

private:
    std::vector<Section> sections_;
    std::vector<Error> warnings_;
};

} // namespace ibring
