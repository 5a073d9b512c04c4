// Questions to an open device that both discovery and the fabric ask.
#pragma once

#include "fabric/verbs/discovery/discovery.hpp"
#include "fabric/verbs/handles.hpp"

namespace ibring::verbs {

/// Null, with errno set, on failure: ENODEV if no provider library claims the device.
Context open_device(const std::string& name);

/// The valid entries of one port's table, by index.
std::vector<ibv_gid_entry> gid_table(ibv_context* context, std::uint8_t port);
Gid gid_of(const ibv_gid_entry& entry);
GidType type_of(const ibv_gid_entry& entry);

/// Makes a queue pair with as much of the inline size asked for as the device allows; no attribute tells
/// it. `attributes` gets what was granted. Null, with errno set, on failure.
QueuePair create_with_most_inline(ibv_pd* domain, ibv_qp_init_attr& attributes);

constexpr std::uint32_t mtu_bytes(ibv_mtu mtu) {
    return 128U << static_cast<unsigned>(mtu);
}

} // namespace ibring::verbs
