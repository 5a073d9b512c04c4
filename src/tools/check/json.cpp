// Both uses of JSON: the report, and in its binary form the messages between hosts.
#include "common/printable.hpp"
#include "tools/check/messages.hpp"
#include "tools/check/reports.hpp"

#include <nlohmann/json.hpp>

#include <array>

namespace ibring::check {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Port, name, megabits, mtu, firmware, errors)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Host, name, settings, ports, idle_ports, troubles)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Card, address, key, memory, length)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Measurement, reader, source, reader_port, source_port, latency_us, gbits,
                                   fault)

namespace {

using Json = nlohmann::json;

/// Rises when a field goes away or changes its meaning.
constexpr int format_version = 1;

Json made_printable(const Json& value) {
    if (value.is_string()) {
        return printable(value.get<std::string>());
    }
    if (!value.is_structured()) {
        return value;
    }
    Json safe = value.is_object() ? Json::object() : Json::array();
    for (const auto& item : value.items()) {
        if (value.is_object()) {
            safe[printable(item.key())] = made_printable(item.value());
        } else {
            safe.push_back(made_printable(item.value()));
        }
    }
    return safe;
}

} // namespace

template <typename T>
Message encode(const T& value) {
    return Json::to_cbor(made_printable(value));
}

template <typename T>
std::optional<T> decode(const Message& message) try {
    return made_printable(Json::from_cbor(message)).get<T>();
} catch (const Json::exception&) {
    return std::nullopt;
}

template Message encode(const Host&);
template Message encode(const Card&);
template Message encode(const std::vector<Measurement>&);
template std::optional<Host> decode(const Message&);
template std::optional<Card> decode(const Message&);
template std::optional<std::vector<Measurement>> decode(const Message&);

std::string as_json(const Results& results, const Verdict& verdict) {
    constexpr std::array kinds = {"host", "port", "pair", "rail"};
    Json findings = Json::array();
    for (const Finding& finding : verdict.findings) {
        findings.push_back({{"kind", kinds.at(static_cast<std::size_t>(finding.kind))},
                            {"host", finding.host},
                            {"port", finding.port},
                            {"subject", finding.subject},
                            {"what", finding.what},
                            {"is_fault", finding.is_fault}});
    }
    Json rails = Json::object();
    for (const auto& [name, usual] : verdict.yardstick.rails()) {
        rails[name] = {{"gbits", usual.gbits}, {"latency_us", usual.latency_us}};
    }
    Json paths = Json::array();
    for (const Measurement& measurement : results.measurements) {
        Json path = measurement;
        path.update({{"reader", results.hosts[measurement.reader].name},
                     {"source", results.hosts[measurement.source].name},
                     {"tests", measurement.tests},
                     {"complaint", verdict.yardstick.complaint(measurement)}});
        paths.push_back(std::move(path));
    }
    const Json document = {{"format_version", format_version},
                           {"version", IBRING_VERSION},
                           {"passed", verdict.faults() == 0},
                           {"findings", findings},
                           {"hosts", results.hosts},
                           {"rails", rails},
                           {"paths", paths}};
    return document.dump(2) + "\n";
}

} // namespace ibring::check
