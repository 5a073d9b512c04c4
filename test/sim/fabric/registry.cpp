#include "sim/fabric/registry.hpp"

#include "memory/address_range.hpp"
#include "sim/fabric/check.hpp"
#include "sim/fabric/node.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>

namespace ibring::sim {
namespace {

std::size_t page_span(std::uint64_t address, std::size_t length) {
    return (address % page_size() + length + page_size() - 1) / page_size() * page_size();
}

} // namespace

bool Registry::fails() {
    return may_fail && node_.network.random.one_in(node_.network.model.mischief.failed_registrations);
}

int Registry::register_memory(std::byte* base, std::size_t length, Access access, RailSet rails,
                              Registration& out) {
    refused_last_ = refuses_user_memory || fails();
    if (refused_last_) {
        node_.network.trace("rank {} is refused {} bytes at {:#x}", node_.id, length, address_of(base));
        return ENOMEM;
    }
    return add(base, length, access, rails, out);
}

int Registry::allocate(std::size_t length, Access access, RailSet rails, Registration& out) {
    if (fails()) {
        return ENOMEM;
    }
    const std::size_t span = page_span(0, length);
    std::shared_ptr<std::byte> block(static_cast<std::byte*>(std::aligned_alloc(page_size(), span)),
                                     [](std::byte* memory) { std::free(memory); });
    std::memset(block.get(), 0, span);
    add(block.get(), length, access, rails, out);
    entries_.at(last_key_).block = std::move(block);
    return 0;
}

int Registry::add(std::byte* base, std::size_t length, Access access, RailSet rails, Registration& out) {
    require(length > 0 && charges_per_page(rails) > 0, "rank {} registered nothing", node_.id);
    require(allows(access, Access::local_write) ||
                !(allows(access, Access::remote_write) || allows(access, Access::remote_atomic)),
            "rank {} asked for remote write access without local", node_.id);

    const std::size_t span = page_span(address_of(base), length);
    const std::size_t charge = span * charges_per_page(rails);
    pinned_ += charge;
    peak_ = std::max(peak_, pinned_);
    require(pinned_ <= budget, "rank {} pinned {} bytes, over its budget of {}", node_.id, pinned_, budget);
    const Timing& timing = node_.network.model.timing;
    node_.spend(timing.registration + time_for(span, timing.pin_megabits));

    const Key key = ++last_key_;
    entries_.emplace(key, Entry{base, length, access, rails, charge});
    out = Registration{base, length};
    out.local_keys.fill(key);
    const WireKey wire{key, static_cast<std::uint32_t>(node_.id)};
    std::memcpy(out.remote_key.data(), &wire, sizeof wire);
    node_.network.trace("rank {} registers key {}: {} bytes at {:#x}, access {}", node_.id, key, length,
                        address_of(base), static_cast<int>(access));
    return 0;
}

void Registry::deregister(Registration& registration) noexcept {
    const Key key = registration.local_keys[0];
    const Entry* entry = find(key);
    require(entry != nullptr, "rank {} deregistered key {}, which is not live", node_.id, key);
    require(entry->users == 0, "rank {} deregistered key {} under a live request", node_.id, key);
    node_.network.trace("rank {} deregisters key {}", node_.id, key);
    node_.spend(time_for(entry->length, node_.network.model.timing.unpin_megabits));
    pinned_ -= entry->charge;
    entries_.erase(key);
}

std::size_t Registry::charges_per_page(RailSet rails) const {
    return static_cast<std::size_t>(std::popcount(rails & ((1U << node_.rails.size()) - 1)));
}

Registry::Entry* Registry::find(Key key) {
    const auto found = entries_.find(key);
    return found == entries_.end() ? nullptr : &found->second;
}

const char* Registry::objection(Key key, std::uint64_t address, std::size_t length, Access access,
                                Rail rail) {
    const Entry* entry = find(key);
    if (entry == nullptr) {
        return "the key is not live";
    }
    const std::uint64_t offset = address - address_of(entry->base);
    if (offset > entry->length || length > entry->length - offset) {
        return "the range is outside the registration";
    }
    if (!allows(entry->access, access)) {
        return "the registration lacks the right";
    }
    if ((entry->rails & only(rail)) == 0) {
        return "the registration is for another rail";
    }
    if (address < entry->stale_end && entry->stale_begin < address + length) {
        return "the registration holds pages that were replaced";
    }
    return nullptr;
}

void Registry::replace_pages(const std::byte* base, std::size_t length) {
    for (auto& [key, entry] : entries_) {
        const std::uint64_t begin = address_of(entry.base);
        if (begin < address_of(base) + length && address_of(base) < begin + entry.length) {
            entry.stale_begin = address_of(base);
            entry.stale_end = address_of(base) + length;
        }
    }
}

} // namespace ibring::sim
