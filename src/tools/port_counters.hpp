// The kernel's counts of what goes wrong on a port.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace ibring::tools {

/// By the kernel's names. Drivers differ in which they have.
using PortCounters = std::map<std::string, std::uint64_t>;

/// The counters of errors, drops and retransmissions of a port such as "mlx5_0:1".
PortCounters read_port_counters(const std::string& port,
                                const std::string& devices = "/sys/class/infiniband");

/// Those that have risen, and by how much.
PortCounters rise(const PortCounters& before, const PortCounters& after);

/// "packet_seq_err +12, symbol_error +1"
std::string as_text(const PortCounters& risen);

} // namespace ibring::tools
