#include "config/parameters.hpp"
#include "tools/info/findings.hpp"

#include <nlohmann/json.hpp>

#include <array>

namespace ibring::info {
namespace {

using Json = nlohmann::ordered_json;

/// Rises when a field goes away or changes its meaning.
constexpr int format_version = 1;

template <typename Range, typename Describe>
Json list_of(const Range& items, const Describe& describe) {
    Json list = Json::array();
    for (const auto& item : items) {
        list.push_back(describe(item));
    }
    return list;
}

Json error_json(const Error& error) {
    return {{"device", error.device()}, {"cause", error.cause()}, {"remedy", error.remedy()}};
}

Json problem_json(const std::optional<verbs::Problem>& problem) {
    if (!problem) {
        return nullptr;
    }
    Json json = {{"kind", to_string(problem->kind)}};
    json.update(error_json(problem->error()));
    return json;
}

Json tuning_json(const Tuning& tuning) {
    Json values = Json::object();
    for (const Parameter& parameter : parameters()) {
        values[std::string(parameter.name)] = parameter.syntax.format(tuning.settings);
    }
    const auto section_json = [](const DeviceTable::Section& section) {
        return Json{{"title", section.title}, {"where", section.where}, {"tested", section.tested}};
    };
    return {{"sections", list_of(tuning.sections, section_json)}, {"parameters", values}};
}

Json gid_json(const verbs::Port& port) {
    if (port.preferred_gids.empty()) {
        return nullptr;
    }
    const verbs::GidEntry& gid = port.preferred_gids.front();
    return {{"index", gid.index},
            {"type", to_string(gid.type)},
            {"address", verbs::to_string(gid.subnet.address)},
            {"reason", port.gid_reason}};
}

Json interface_json(const verbs::Interface& interface) {
    const auto address_json = [](const verbs::Subnet& address) { return to_string(address); };
    return {{"name", interface.name}, {"addresses", list_of(interface.addresses, address_json)}};
}

Json port_json(const verbs::Port& port) {
    return {{"name", port.name},
            {"link_layer", to_string(port.link_layer)},
            {"state", port.state},
            {"megabits_per_second", port.megabits},
            {"mtu", port.mtu},
            {"max_message", port.max_message},
            {"lid", port.lid},
            {"gid", gid_json(port)},
            {"interfaces", list_of(port.interfaces, interface_json)},
            {"usable", !port.problem},
            {"unused_because", port.unused_because},
            {"problem", problem_json(port.problem)}};
}

Json capabilities_json(const verbs::DeviceCapabilities& has) {
    return {{"ud", has.ud},
            {"srq", has.srq},
            {"atomics", has.atomics},
            {"on_demand_paging", has.on_demand_paging},
            {"max_queue_pairs", has.max_queue_pairs},
            {"max_queue_depth", has.max_queue_depth},
            {"max_srq_depth", has.max_srq_depth},
            {"max_cq_size", has.max_cq_size},
            {"max_regions", has.max_regions},
            {"max_read_depth", has.max_read_depth},
            {"max_inline", has.max_inline}};
}

Json open_mpi_json(const OpenMpi& open_mpi) {
    constexpr std::array states = {"not_checked", "no_open_mpi", "not_found", "found_by_launcher", "found"};
    const auto parameter_json = [](const UserParameter& parameter) {
        return Json{{"name", parameter.name}, {"value", parameter.value}, {"source", parameter.source}};
    };
    return {{"version", open_mpi.listing.version},
            {"plugin", states.at(static_cast<std::size_t>(open_mpi.plugin))},
            {"complaint", open_mpi.listing.complaint},
            {"parameters", list_of(open_mpi.listing.parameters, parameter_json)}};
}

} // namespace

std::string as_json(const Findings& findings) {
    const verbs::Discovery& discovery = findings.discovery;
    const auto device_json = [&](const verbs::Device& device) {
        return Json{{"name", device.name},
                    {"driver", device.driver},
                    {"vendor", device.vendor},
                    {"part", device.part},
                    {"firmware", device.firmware},
                    {"numa_node", device.numa_node < 0 ? Json() : Json(device.numa_node)},
                    {"problem", problem_json(device.problem)},
                    {"capabilities", device.problem ? Json() : capabilities_json(device.capabilities)},
                    {"ports", list_of(device.ports, port_json)},
                    {"tuning", tuning_json(findings.tunings.at(device.name))}};
    };
    const WatchStatus& watch = findings.watch;
    const Json document = {
        {"format_version", format_version},
        {"version", IBRING_VERSION},
        {"host", findings.host},
        {"usable", findings.usable()},
        {"rails", discovery.rail_names()},
        {"connector", discovery.rails.empty() ? Json() : Json(discovery.connector_name())},
        {"problem", problem_json(discovery.problem)},
        {"errors", list_of(findings.errors, error_json)},
        {"obstacles", list_of(findings.obstacles(), error_json)},
        {"warnings", list_of(findings.warnings, error_json)},
        {"open_mpi", open_mpi_json(findings.open_mpi)},
        {"locked_memory_limit", findings.locked_memory_limit ? Json(*findings.locked_memory_limit) : Json()},
        {"cache", {{"mode", to_string(watch.mode)}, {"reason", watch.reason}, {"remedy", watch.remedy}}},
        {"devices", list_of(discovery.devices, device_json)},
        {"ucx_tuning", tuning_json(findings.ucx_tuning)}};
    // A device file's titles may be in any encoding.
    return document.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

} // namespace ibring::info
