#include "subnet/description.hpp"

#include <cstdlib>
#include <map>
#include <sstream>
#include <stdexcept>
#include <vector>

namespace model {
namespace {

[[noreturn]] void refuse(const std::string& word, const std::string& reason) {
    throw std::invalid_argument("'" + word + "' " + reason + "; see docs/model.md");
}

std::uint32_t number(const std::string& text, std::uint32_t least = 0, std::uint32_t most = UINT32_MAX) {
    char* end = nullptr;
    const unsigned long long value = std::strtoull(text.c_str(), &end, 0);
    if (text.empty() || *end != '\0' || value < least || value > most) {
        refuse(text, "is not a number from " + std::to_string(least) + " to " + std::to_string(most));
    }
    return static_cast<std::uint32_t>(value);
}

struct Quantity {
    std::uint32_t Port::* field;
    std::uint32_t least = 0;
    std::uint32_t most = UINT32_MAX;
};

void set_property(Port& port, const std::string& name, const std::string& value) {
    static const std::map<std::string, bool Port::*> flags{{"present", &Port::present},
                                                           {"down", &Port::down},
                                                           {"silent", &Port::silent},
                                                           {"fatal", &Port::fatal},
                                                           {"no_ud", &Port::no_ud},
                                                           {"no_srq", &Port::no_srq},
                                                           {"no_atomics", &Port::no_atomics},
                                                           {"no_reset", &Port::no_reset},
                                                           {"grh", &Port::grh},
                                                           {"ignores_inline", &Port::ignores_inline},
                                                           {"relaxed_only", &Port::relaxed_only},
                                                           {"unordered", &Port::unordered},
                                                           {"backwards", &Port::backwards},
                                                           {"corrupt_keys", &Port::corrupt_keys},
                                                           {"corrupt_reads", &Port::corrupt_reads},
                                                           {"stats", &Port::stats}};
    static const std::map<std::string, Quantity> quantities{
        {"gbits", {&Port::gbits, 1}},
        {"latency_ns", {&Port::latency_ns}},
        {"fetch_ns", {&Port::fetch_ns}},
        {"pin_ns", {&Port::pin_ns}},
        {"pin_ns_per_kib", {&Port::pin_ns_per_kib}},
        {"mtu", {&Port::mtu, 256, 4096}},
        {"path_mtu", {&Port::path_mtu}},
        {"network", {&Port::network}},
        {"prefix", {&Port::prefix}},
        {"roce", {&Port::roce, 0, 255}},
        {"numa", {&Port::numa, 0, 1}},
        {"vendor", {&Port::vendor}},
        {"part", {&Port::part}},
        {"max_inline", {&Port::max_inline, 0, 512}},
        {"max_message", {&Port::max_message}},
        {"max_qp", {&Port::max_qp, 0, INT32_MAX}},
        {"lose_datagrams", {&Port::lose_datagrams, 0, 100}},
        {"lose_first_datagrams", {&Port::lose_first_datagrams}},
        {"repeat_datagrams", {&Port::repeat_datagrams, 0, 100}}};

    if (const auto flag = flags.find(name); flag != flags.end()) {
        port.*flag->second = number(value, 0, 1) == 1;
    } else if (const auto found = quantities.find(name); found != quantities.end()) {
        port.*found->second.field = number(value, found->second.least, found->second.most);
    } else if (name == "up") {
        port.down = false;
    } else if (name == "driver") {
        port.driver = {};
        value.copy(port.driver.data(), port.driver.size() - 1);
    } else if (name == "pkeys") {
        std::istringstream list(value);
        for (std::uint16_t& pkey : port.pkeys) {
            std::string text;
            pkey = std::getline(list, text, ',') ? static_cast<std::uint16_t>(number(text, 0, 0xffff)) : 0;
        }
    } else {
        refuse(name, "is no property of a port");
    }
}

/// What a statement is about. A part that is missing means all.
struct Subject {
    std::optional<unsigned> host;
    std::optional<unsigned> device;
    std::optional<unsigned> port;
};

Subject parse_subject(std::string word) {
    Subject subject;
    if (const std::size_t slash = word.find('/'); slash != std::string::npos) {
        subject.host = host_named(word.substr(0, slash));
        if (!subject.host) {
            refuse(word, "names no host from node0 to " + host_name(max_hosts - 1));
        }
        word.erase(0, slash + 1);
    }
    if (const std::size_t colon = word.find(':'); colon != std::string::npos) {
        subject.port = number(word.substr(colon + 1), 1, ports_per_device);
        word.erase(colon);
    }
    for (unsigned device = 0; device < devices_per_host; ++device) {
        if (word == device_name(device)) {
            subject.device = device;
        }
    }
    if (!subject.device && (subject.port || !word.empty())) {
        refuse(word, "names no device from model0 to " + device_name(devices_per_host - 1));
    }
    return subject;
}

void set_properties(Port& port, const std::vector<std::string>& words) {
    const bool was_down = port.down;
    for (const std::string& word : words) {
        const std::size_t sign = word.find('=');
        set_property(port, word.substr(0, sign), sign == std::string::npos ? "1" : word.substr(sign + 1));
    }
    port.state_changes += port.down != was_down ? 1 : 0;
}

} // namespace

void describe(Ports& ports, const std::string& statement) {
    std::istringstream text(statement);
    std::vector<std::string> words;
    for (std::string word; text >> word;) {
        words.push_back(word);
    }
    Subject subject;
    if (!words.empty() && (words[0].starts_with("model") || words[0].starts_with("node"))) {
        subject = parse_subject(words[0]);
        words.erase(words.begin());
    }
    for (PortId id = 0; id < port_count; ++id) {
        const unsigned device = id / ports_per_device % devices_per_host;
        const unsigned port = id % ports_per_device + 1;
        if (subject.host.value_or(host_of(id)) != host_of(id) || subject.device.value_or(device) != device) {
            continue;
        }
        if (subject.device && port <= subject.port.value_or(1)) {
            ports[id].present = true;
        }
        if (subject.port.value_or(port) == port) {
            set_properties(ports[id], words);
        }
    }
}

} // namespace model
