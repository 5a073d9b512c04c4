// What this host has, and which of it a rank uses. The plugin and ibring-info share this.
#pragma once

#include "config/device_table.hpp"
#include "fabric/verbs/discovery/gid.hpp"
#include "ibring/error.hpp"
#include "ibring/settings.hpp"

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ibring::verbs {

enum class LinkLayer : std::uint8_t { infiniband, roce, iwarp };

/// Why something cannot be used. `cause` and `remedy` are clauses, as in Error.
struct Problem {
    enum class Kind {
        no_device,
        no_device_node,
        no_permission,
        no_provider,
        device_failed,
        unsupported,
        link_down,
        no_subnet_manager,
        no_address,
        no_partition,
        not_selected,
    };
    Kind kind = Kind::no_device;
    std::string device; ///< "mlx5_0", "mlx5_0:1", or empty.
    std::string cause;
    std::string remedy;

    [[nodiscard]] Error error() const { return {device, cause, remedy}; }
};

struct GidEntry {
    int index = 0;
    GidType type = GidType::infiniband;
    Subnet subnet;         ///< `subnet.address` is the GID.
    std::string interface; ///< Empty on InfiniBand.
};

struct Interface {
    std::string name;
    std::vector<Subnet> addresses;
};

struct Port {
    std::string name; ///< "mlx5_0:1"
    std::uint8_t number = 1;
    LinkLayer link_layer = LinkLayer::infiniband;
    std::string state; ///< "down", "init", "armed" or "active".
    std::uint32_t megabits = 0;
    std::uint32_t mtu = 0; ///< The active one, in bytes.
    std::uint32_t max_message = 0;
    std::uint16_t lid = 0;
    bool needs_grh = false;           ///< Even InfiniBand packets need a global route header, as with SR-IOV.
    std::vector<std::uint16_t> pkeys; ///< By index.
    std::vector<GidEntry> gids;       ///< Empty on iWARP.
    std::vector<Interface> interfaces;

    // Worked out from the above and the settings.
    std::uint16_t pkey_index = 0;
    /// The GIDs that peers are told of, best first. A peer that shares a subnet with one is reached there.
    std::vector<GidEntry> preferred_gids;
    std::string gid_reason;         ///< Why the first of them is first.
    std::optional<Problem> problem; ///< Empty when the port is usable.
    std::string unused_because;     ///< Set for a usable port that is not a rail.
};

struct DeviceCapabilities {
    bool ud = false;
    bool srq = false;
    bool atomics = false;
    bool on_demand_paging = false;
    std::uint32_t max_queue_pairs = 0;
    std::uint32_t max_address_handles = 0;
    std::uint32_t max_queue_depth = 0;
    std::uint32_t max_srq_depth = 0;
    std::uint32_t max_cq_size = 0;
    std::uint32_t max_regions = 0;
    std::uint32_t max_read_depth = 0;
    std::uint32_t max_inline = 0; ///< Found by trial, up to the max_inline setting.
};

struct Device {
    std::string name;
    std::string driver; ///< The kernel's: "mlx5_core", "rxe", "siw".
    std::string firmware;
    std::uint32_t vendor = 0; ///< As ibv_devinfo shows them.
    std::uint32_t part = 0;
    int numa_node = -1;
    unsigned distance = 0; ///< From this process's binding; only the order means anything.
    DeviceCapabilities capabilities;
    std::vector<Port> ports;        ///< Empty when the device cannot be opened.
    std::optional<Problem> problem; ///< Why it cannot.
    /// The tuning and the quirks of its rails: the job's settings, and after `assign_profiles` the table's.
    Settings profile;

    [[nodiscard]] DeviceIdentity identity() const { return {vendor, part, driver}; }
};

/// Indices into Discovery::devices and Device::ports.
struct PortIndex {
    std::size_t device = 0;
    std::size_t port = 0;
};

/// This rank among those that share the host's devices.
struct Place {
    std::size_t local_rank = 0;
    std::size_t ranks_on_host = 1;
};

struct Discovery {
    std::vector<Device> devices;                     ///< By name.
    std::vector<PortIndex> rails;                    ///< Nearest first.
    ConnectorChoice connector = ConnectorChoice::ud; ///< Never `automatic`.
    std::optional<Problem> problem;                  ///< The likeliest reason, when there are no rails.
    std::vector<Error> warnings;                     ///< Of ports that were meant to be rails, and are not.
    Place place;

    [[nodiscard]] const Device& device(PortIndex index) const { return devices[index.device]; }
    [[nodiscard]] const Port& port(PortIndex index) const { return device(index).ports[index.port]; }
    /// What holds for the whole rank is taken from its nearest rail's profile. There must be a rail.
    [[nodiscard]] const Settings& settings() const { return device(rails.front()).profile; }
    /// For a peer that cannot reach this rank: why it has no rail, or which port is down. May be empty.
    [[nodiscard]] std::string trouble() const;
    [[nodiscard]] std::vector<std::string> rail_names() const;
    /// As btl_ibring_connector spells it.
    [[nodiscard]] const char* connector_name() const {
        return connector == ConnectorChoice::ud ? "ud" : "rdmacm";
    }
};

/// Every device, with each port judged. Prints nothing, and throws no Error.
std::vector<Device> survey(const Settings& settings);

/// Chooses the rails and the connector. Throws Error if if_include names nothing that is usable.
Discovery select_rails(std::vector<Device> devices, const Settings& settings, Place place = {});

inline Discovery discover(const Settings& settings, Place place = {}) {
    return select_rails(survey(settings), settings, place);
}

/// Gives each device the table's defaults for the parameters that were not `given`. Throws Error if a rail's
/// profile contradicts itself.
void assign_profiles(Discovery& discovery, const DeviceTable& table, const ParameterNames& given);

std::string_view to_string(LinkLayer layer);
/// The enumerator's name, for machines to read.
std::string_view to_string(Problem::Kind kind);

} // namespace ibring::verbs
