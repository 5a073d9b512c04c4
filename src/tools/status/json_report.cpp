#include "tools/status/view.hpp"

#include <nlohmann/json.hpp>

namespace ibring::status {
namespace {

using Json = nlohmann::json;

/// Rises when a field goes away or changes its meaning.
constexpr int format_version = 1;

Json peer_json(std::uint64_t peer) {
    return peer == RankReport::Wait::anyone ? Json()
                                            : Json{{"job", peer >> 32U}, {"rank", peer & UINT32_MAX}};
}

Json rank_json(const RankView& rank) {
    const RankReport& report = rank.report;
    Json json = {{"job", rank.name.job},
                 {"rank", rank.name.rank},
                 {"process", rank.name.process},
                 {"state", to_string(rank.state)}};
    if (!rank.trouble.empty()) {
        json["trouble"] = rank.trouble;
        return json;
    }
    json.update({{"host", report.host},
                 {"program", report.program},
                 {"release", report.release},
                 {"outside_mpi_ms", report.away},
                 {"quiet_ms", report.quiet},
                 {"sends_per_second", rank.sends_per_second},
                 {"receives_per_second", rank.receives_per_second},
                 {"rdma_bytes_per_second", rank.transfer_bytes_per_second},
                 {"peers", report.peers},
                 {"counters", report.counters},
                 {"rails", Json::array()},
                 {"links", Json::array()},
                 {"waits", Json::array()}});
    for (const RankReport::Rail& rail : report.rails) {
        json["rails"].push_back({{"port", rail.port}, {"state", rail.state}});
    }
    for (const RankReport::Link& link : report.links) {
        json["links"].push_back({{"peer", peer_json(link.peer)}, {"port", link.port}, {"state", link.state}});
    }
    for (const RankReport::Wait& wait : report.waits) {
        json["waits"].push_back({{"peer", peer_json(wait.peer)},
                                 {"host", wait.host},
                                 {"what", wait.what},
                                 {"at_least_ms", wait.age}});
    }
    return json;
}

} // namespace

std::string as_json(const View& view) {
    Json document = {{"format_version", format_version}, {"version", IBRING_VERSION},
                     {"trouble", view.has_trouble},      {"verdict", view.verdict},
                     {"ranks", Json::array()},           {"ports", Json::array()}};
    for (const RankView& rank : view.ranks) {
        document["ranks"].push_back(rank_json(rank));
    }
    for (const PortView& port : view.ports) {
        document["ports"].push_back({{"name", port.name},
                                     {"state", port.is_down ? "down" : "up"},
                                     {"risen", port.has_counters ? Json(port.risen) : Json()}});
    }
    return document.dump(2) + '\n';
}

} // namespace ibring::status
