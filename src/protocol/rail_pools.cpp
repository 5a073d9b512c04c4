#include "protocol/rail_pools.hpp"

#include "ibring/error.hpp"
#include "ibring/wire.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace ibring {
namespace {

/// Only the pin budget limits such a list.
constexpr std::size_t unbounded = std::size_t{1} << 24;

std::size_t record_size(const Settings& settings) {
    return (settings.eager_limit + sizeof(wire::Header) + 63) / 64 * 64;
}

FreeList::Shape slot_shape(Rail rail) {
    const Access access = Access::local_write | Access::remote_write | Access::remote_read | Access::ordered;
    return {"mailboxes", RailPools::slot_size, 32, unbounded, 128, access, rail};
}

FreeList::Shape small_shape(const Settings& settings, Rail rail) {
    const std::size_t maximum = std::max<std::size_t>(16, 8 * settings.send_buffers_max);
    return {"small send buffers", RailPools::small_size, 16, maximum, 64, Access::local_write, rail};
}

FreeList::Shape large_shape(const Settings& settings, Rail rail) {
    return {"send buffers (btl_ibring_send_buffers_max)",
            record_size(settings),
            settings.send_buffers_min,
            settings.send_buffers_max,
            8,
            Access::local_read,
            rail};
}

FreeList::Shape receive_shape(const Settings& settings, const Capabilities& capabilities, Rail rail) {
    const bool shared = capabilities.shared_receives;
    return {"receive buffers",
            record_size(settings),
            std::max<std::size_t>(settings.receive_buffers_min, shared ? 0 : wire::control_credits + 1),
            shared ? settings.receive_buffers_max : unbounded,
            8,
            Access::local_write,
            rail};
}

} // namespace

void RailPools::check_budget(const PinnedMemory& memory, const Settings& settings,
                             const Capabilities& capabilities) {
    std::size_t needed = 0;
    for (Rail rail = 0; rail < capabilities.rails; ++rail) {
        for (const auto& shape : {slot_shape(rail), small_shape(settings, rail), large_shape(settings, rail),
                                  receive_shape(settings, capabilities, rail)}) {
            needed += memory.charge(FreeList::minimum_bytes(shape), only(rail));
        }
    }
    if (needed > memory.limit()) {
        // With room for the fabric's own pages and for the share that the budget leaves to others.
        const std::size_t advised = (2 * needed / kib + 127) / 128 * 128;
        throw Error("",
                    fmt::format("it needs {} KiB of locked memory to start, and may pin only {} KiB",
                                (needed + kib - 1) / kib, memory.limit() / kib),
                    fmt::format("raise the locked-memory limit (ulimit -l; memlock in "
                                "/etc/security/limits.conf), and btl_ibring_pinned_limit if it is set, to "
                                "{} KiB or more",
                                advised));
    }
}

RailPools::RailPools(PinnedMemory& memory, Counters& counters, const Settings& settings,
                     const Capabilities& capabilities, Rail rail)
    : slots(memory, counters, slot_shape(rail)), small(memory, counters, small_shape(settings, rail)),
      large(memory, counters, large_shape(settings, rail)),
      receives(memory, counters, receive_shape(settings, capabilities, rail)) {
    constexpr std::size_t least_for_sends = 24;
    const std::size_t capacity = capabilities.completion_capacity;
    const std::size_t for_receives =
        capabilities.shared_receives ? settings.receive_buffers_max : capacity / 2;
    if (capacity < for_receives + least_for_sends) {
        throw Error("",
                    fmt::format("a completion queue of {} entries cannot serve {} receive buffers", capacity,
                                for_receives),
                    "raise btl_ibring_cq_size, or lower btl_ibring_receive_buffers_max");
    }
    room.sends = static_cast<std::uint32_t>(capacity - for_receives - 1);
    room.scarce = room.sends / 2;
    room.receives = capabilities.shared_receives ? 0 : static_cast<std::uint32_t>(for_receives);
}

} // namespace ibring
