#include "tools/port_counters.hpp"

#include "common/os.hpp"
#include "common/text.hpp"

#include <fmt/format.h>

#include <array>

namespace ibring::tools {
namespace {

/// Waiting for a receive buffer is ordinary flow control, so its counters are not among these.
constexpr std::array files = {
    // The InfiniBand standard's.
    "counters/symbol_error", "counters/link_error_recovery", "counters/link_downed",
    "counters/port_rcv_errors", "counters/port_rcv_remote_physical_errors", "counters/port_xmit_discards",
    "counters/local_link_integrity_errors", "counters/excessive_buffer_overrun_errors",
    // mlx5
    "hw_counters/packet_seq_err", "hw_counters/out_of_sequence", "hw_counters/implied_nak_seq_err",
    "hw_counters/local_ack_timeout_err", "hw_counters/duplicate_request", "hw_counters/roce_adp_retrans",
    "hw_counters/rx_icrc_encapsulated",
    // bnxt_re
    "hw_counters/to_retransmits", "hw_counters/seq_err_naks_rcvd", "hw_counters/oos_drop_count",
    "hw_counters/dup_req", "hw_counters/rx_roce_discards", "hw_counters/rx_roce_errors",
    // irdma and cxgb4
    "hw_counters/RetransSegs", "hw_counters/ip4InDiscards", "hw_counters/ip6InDiscards",
    "hw_counters/ip4RetransSegs", "hw_counters/ip6RetransSegs",
    // Soft-RoCE
    "hw_counters/completer_retry_err", "hw_counters/out_of_seq_request", "hw_counters/rcvd_seq_err",
    "hw_counters/retry_exceeded_err", "hw_counters/send_err", "hw_counters/link_downed"};

} // namespace

PortCounters read_port_counters(const std::string& port, const std::string& devices) {
    PortCounters counters;
    const std::size_t colon = port.rfind(':');
    if (colon == std::string::npos || port.find('/') != std::string::npos) {
        return counters;
    }
    const std::string folder =
        fmt::format("{}/{}/ports/{}/", devices, port.substr(0, colon), port.substr(colon + 1));
    for (const std::string file : files) {
        if (const auto value = parse_number(first_line(folder + file))) {
            counters[file.substr(file.find('/') + 1)] = *value;
        }
    }
    return counters;
}

PortCounters rise(const PortCounters& before, const PortCounters& after) {
    PortCounters risen;
    for (const auto& [name, value] : after) {
        if (const auto earlier = before.find(name); earlier != before.end() && value > earlier->second) {
            risen[name] = value - earlier->second;
        }
    }
    return risen;
}

std::string as_text(const PortCounters& risen) {
    std::string text;
    for (const auto& [name, amount] : risen) {
        text += fmt::format("{}{} +{}", text.empty() ? "" : ", ", name, amount);
    }
    return text;
}

} // namespace ibring::tools
