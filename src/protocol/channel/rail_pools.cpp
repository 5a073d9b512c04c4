#include "protocol/channel/rail_pools.hpp"

#include <algorithm>

namespace ibring {
namespace {

/// Only the pin budget limits such a list.
constexpr std::size_t unbounded = std::size_t{1} << 24;
constexpr std::size_t least_room_for_sends = 24;

std::size_t record_size(const Settings& settings) {
    return wire::longest_payload(settings.eager_limit) + sizeof(wire::DatagramHeader);
}

FreeList::Shape mailbox_shape(Rail rail) {
    const Access access = Access::local_write | Access::remote_write | Access::remote_read | Access::ordered;
    return {"mailboxes", RailPools::mailbox_size, 32, unbounded, 128, access, rail};
}

FreeList::Shape small_shape(const Settings& settings, Rail rail) {
    const std::size_t maximum = std::max<std::size_t>(16, 8 * settings.send_buffers_max);
    return {"small send buffers", SendBuffer::small_size, 16, maximum, 64, Access::local_write, rail};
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

FreeList::Shape staging_shape(const Context& context, Rail rail) {
    return {"staging buffers",
            RailPools::staging_size,
            0,
            8,
            2,
            context.capabilities.read_sink_access,
            rail,
            false};
}

FreeList::Shape receive_shape(const Context& context, Rail rail) {
    const Settings& settings = context.settings;
    const bool shared = context.capabilities.shared_receives;
    return {"receive buffers",
            record_size(settings),
            std::max<std::size_t>(settings.receive_buffers_min, shared ? 0 : wire::control_credits + 1),
            shared ? settings.receive_buffers_max : unbounded,
            8,
            Access::local_write,
            rail};
}

FreeList::Shape datagram_shape(const Context& context, Rail rail) {
    const std::size_t most = RailPools::most_datagram_receives(context);
    return {"datagram buffers",
            datagram_prefix + context.capabilities.datagrams.size,
            std::min(4 * context.settings.receive_buffers_min, most),
            most,
            32,
            Access::local_write,
            rail};
}

/// The completion queue's entries for the receives of links.
std::size_t room_for_receives(const Context& context) {
    return context.capabilities.shared_receives ? context.settings.receive_buffers_max
                                                : context.capabilities.completion_capacity / 2;
}

std::uint32_t room_for_sends(const Context& context) {
    const std::size_t capacity = context.capabilities.completion_capacity;
    const std::size_t for_receives = room_for_receives(context) + RailPools::most_datagram_receives(context);
    if (capacity < for_receives + least_room_for_sends) {
        throw Error("",
                    fmt::format("a completion queue of {} entries cannot serve {} receive buffers", capacity,
                                for_receives),
                    "raise btl_ibring_cq_size, or lower btl_ibring_receive_buffers_max");
    }
    return static_cast<std::uint32_t>(capacity - for_receives - 1);
}

} // namespace

Buffer SendBuffer::fill(Bytes header, const Payload& payload, SentCopy& copy) {
    Buffer buffer{inline_bytes_.data(), static_cast<std::uint32_t>(header.size() + payload.size()), nullptr};
    if (pinned_.lease) {
        buffer.data = pinned_.lease.data();
        buffer.registration = pinned_.lease.registration();
        // A copy is held until the peer acknowledges it, so the list's last buffer is never spent on one.
        if (pinned_.lease.fragment()->list->has_idle()) {
            copy = {pinned_.lease.share(), {buffer.data + header.size(), payload.size()}};
        }
    } else if (pinned_.pin) {
        buffer.registration = &pinned_.pin.registration();
        buffer.data = buffer.registration->base;
    }
    std::memcpy(buffer.data, header.data(), header.size());
    payload.copy_to(buffer.data + header.size());
    return buffer;
}

std::size_t RailPools::most_datagram_receives(const Context& context) {
    const DatagramTraits& datagrams = context.capabilities.datagrams;
    const std::size_t capacity = context.capabilities.completion_capacity;
    const std::size_t spare = capacity - std::min(capacity, room_for_receives(context));
    const std::size_t share = std::min(spare / 2, spare - std::min(spare, least_room_for_sends));
    return datagrams.size == 0 ? 0 : std::clamp<std::size_t>(share, 1, datagrams.receive_depth);
}

void RailPools::check_budget(const Context& context) {
    const PinnedMemory& memory = context.memory;
    std::size_t needed = context.fabric.own_pinned_bytes();
    for (Rail rail = 0; rail < context.capabilities.rails; ++rail) {
        for (const auto& shape :
             {mailbox_shape(rail), small_shape(context.settings, rail), large_shape(context.settings, rail),
              receive_shape(context, rail), datagram_shape(context, rail)}) {
            needed += memory.charge(FreeList::minimum_bytes(shape), only(rail));
        }
    }
    if (needed > memory.limit()) {
        // With room for links, and for the share that the budget leaves to others.
        const std::size_t advised = (2 * needed / kib + 127) / 128 * 128;
        throw Error("",
                    fmt::format("it needs {} KiB of locked memory to start, and may pin only {} KiB",
                                (needed + kib - 1) / kib, memory.limit() / kib),
                    fmt::format("raise the locked-memory limit (ulimit -l; memlock in "
                                "/etc/security/limits.conf), and btl_ibring_pinned_limit if it is set, to "
                                "{} KiB or more{}",
                                advised,
                                context.settings.host_pinned_limit != 0
                                    ? ", and btl_ibring_host_pinned_limit to that for each rank of the host"
                                    : ""));
    }
}

RailPools::RailPools(Context& context, Rail rail)
    : context_(context), rail_(rail), mailboxes_(context.memory, context.counters, mailbox_shape(rail)),
      small_{{context.memory, context.counters, small_shape(context.settings, rail)}},
      large_{{context.memory, context.counters, large_shape(context.settings, rail)}},
      staging_(context.memory, context.counters, staging_shape(context, rail)),
      receives_(context.memory, context.counters, receive_shape(context, rail)),
      datagram_receives_(context.memory, context.counters, datagram_shape(context, rail)),
      receive_room_(context.capabilities.shared_receives ? 0 : room_for_receives(context)),
      room_(room_for_sends(context)) {}

Blocked RailPools::provide(SendBuffer& buffer, std::size_t length, std::size_t max_inline, bool may_pin) {
    return length <= std::min(max_inline, SendBuffer::small_size) ? Blocked{}
                                                                  : provide_pinned(buffer, length, may_pin);
}

[[gnu::noinline]] Blocked RailPools::provide_pinned(SendBuffer& buffer, std::size_t length, bool may_pin) {
    const bool is_small = length <= SendBuffer::small_size;
    SendList& source = is_small ? small_ : large_;
    assert(length <= source.list.item_size());
    source.used = true;
    buffer.pinned_.lease = Lease(source.list);
    if (buffer.pinned_.lease) {
        source.empty_since.reset();
        return {};
    }
    // Sends to peers that are stopped, with their queues full, can hold a whole list for hours.
    const Time now = context_.fabric.now();
    source.empty_since = source.empty_since.value_or(now);
    if (may_pin && now - *source.empty_since > 2 * tick_period) {
        buffer.pinned_.pin = context_.memory.allocate(length, Access::local_read, rail_);
    }
    if (buffer.pinned_.pin) {
        return {};
    }
    return {is_small ? Resource::small_buffers : Resource::large_buffers, rail_};
}

bool RailPools::has(Resource resource) const {
    switch (resource) {
    case Resource::small_buffers:
        return small_.list.has_idle();
    case Resource::large_buffers:
        return large_.list.has_idle();
    case Resource::staging_buffers:
        return staging_.has_idle();
    default:
        assert(resource == Resource::completion_room);
        return room_.exceeds(static_cast<std::uint32_t>(Urgency::data) + 1);
    }
}

void RailPools::trim() {
    for (SendList* source : {&small_, &large_}) {
        if (!source->used) {
            source->list.trim(0);
        }
        source->used = false;
    }
}

} // namespace ibring
