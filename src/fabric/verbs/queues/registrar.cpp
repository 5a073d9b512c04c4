#include "fabric/verbs/queues/registrar.hpp"

#include "fabric/verbs/queues/short_reads.hpp"

#include <endian.h>

#include <algorithm>
#include <cstring>

namespace ibring::verbs {
namespace {

using Regions = std::array<Region, max_rails>;

unsigned access_flags(Access access, const Adapter& adapter) {
    const auto flag = [&](Access right, unsigned bits) { return allows(access, right) ? bits : 0; };
    return flag(Access::local_write, IBV_ACCESS_LOCAL_WRITE) |
           flag(Access::remote_read, IBV_ACCESS_REMOTE_READ) |
           flag(Access::remote_write, IBV_ACCESS_REMOTE_WRITE) |
           flag(Access::remote_atomic, adapter.capabilities.atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0) |
           (adapter.relaxed_ordering && !allows(access, Access::ordered) ? IBV_ACCESS_RELAXED_ORDERING : 0);
}

/// An iWARP peer may widen its short reads. The added bytes are on pages that are pinned anyway.
AddressRange extent(AddressRange range, const Adapter& adapter) {
    constexpr std::size_t block = ShortReads::block_size;
    return adapter.context->device->transport_type == IBV_TRANSPORT_IWARP
               ? AddressRange{range.begin / block * block, align_up(range.end, block)}
               : range;
}

/// A registration can meet a dead device before the service thread has read the event.
bool has_died(const Adapter& adapter) {
    ibv_port_attr ignored{};
    return adapter.dead || ibv_query_port(adapter.context.get(), 1, &ignored) != 0;
}

} // namespace

std::uint32_t remote_key_for(Bytes key, Rail rail) {
    std::uint32_t value = 0;
    std::memcpy(&value, &key[rail * sizeof value], sizeof value);
    return le32toh(value);
}

int VerbsRegistrar::register_memory(std::byte* base, std::size_t length, Access access, RailSet rails,
                                    Registration& out) {
    auto regions = std::make_unique<Regions>();
    Registration made{base, length};
    std::size_t count = 0;
    for (const Adapter& adapter : hardware_.adapters) {
        const RailSet served = rails_on(adapter, rails);
        if (served == 0 || adapter.dead) {
            continue;
        }
        const AddressRange range = extent(AddressRange::of(base, length), adapter);
        // Not the macro, which picks another entry point for flags that are not constant.
        Region region((ibv_reg_mr)(adapter.domain.get(), reinterpret_cast<void*>(range.begin), range.size(),
                                   static_cast<int>(access_flags(access, adapter))));
        if (!region) {
            const int error = errno;
            if (has_died(adapter)) {
                continue;
            }
            return error;
        }
        const std::uint32_t key = htole32(region->rkey);
        for (Rail rail = 0; rail < max_rails; ++rail) {
            if ((served & only(rail)) != 0) {
                made.local_keys[rail] = region->lkey;
                std::memcpy(&made.remote_key[rail * sizeof key], &key, sizeof key);
            }
        }
        (*regions)[count++] = std::move(region);
    }
    if (count == 0) {
        return ENODEV;
    }
    made.native = regions.release();
    out = made;
    return 0;
}

void VerbsRegistrar::deregister(Registration& registration) noexcept {
    delete static_cast<Regions*>(registration.native);
    registration.native = nullptr;
}

std::size_t VerbsRegistrar::charges_per_page(RailSet rails) const {
    if (rails == all_rails) { // Asked at every look-up in the cache.
        return hardware_.adapters.size();
    }
    return static_cast<std::size_t>(std::ranges::count_if(
        hardware_.adapters, [&](const Adapter& adapter) { return rails_on(adapter, rails) != 0; }));
}

int VerbsRegistrar::numa_node(Rail rail) const {
    return hardware_.rails[rail].adapter.numa_node;
}

RailSet VerbsRegistrar::rails_on(const Adapter& adapter, RailSet rails) const {
    RailSet found = 0;
    for (Rail rail = 0; rail < hardware_.rails.size(); ++rail) {
        found |= &hardware_.rails[rail].adapter == &adapter ? only(rail) : 0;
    }
    return found & rails;
}

} // namespace ibring::verbs
