#include "protocol/rma/pinning.hpp"

#include <bit>

namespace ibring {
namespace {

/// One core copying bytes that are not in its caches: 8 GB/s.
constexpr double copy_ns_per_byte = 0.125;
/// Two uses prove little: a buffer that is received and sent back has had them, and pages are watched only
/// from the second on.
constexpr unsigned uses_before_caching = 2;

std::size_t affordable_chunk(const Context& context) {
    const std::size_t page = 64 * kib;
    const std::size_t affordable =
        context.memory.limit() / 16 * page / context.memory.charge(page, all_rails);
    return std::max(4 * kib, std::min(context.settings.chunk_size, std::bit_floor(affordable)));
}

} // namespace

// The copies at the two ends overlap each other and the wire, so they cost only what they take beyond it.
// The two registrations come one after the other.
bool copying_is_quicker(std::size_t length, std::uint32_t megabits, const LinearCost& registering) {
    const double wire_ns_per_byte = 8000.0 / megabits;
    return (copy_ns_per_byte - wire_ns_per_byte) * static_cast<double>(length) < 2 * registering.ns(length);
}

Pinning::Pinning(Context& context) : context_(context), chunk_size_(affordable_chunk(context)) {}

bool Pinning::prefers_copy(std::size_t length) const {
    if (length > context_.settings.burst_limit || !context_.capabilities.pins_pages) {
        return false;
    }
    const LinearCost pinning = context_.memory.registration_cost();
    const LinearCost unpinning = context_.memory.deregistration_cost();
    return copying_is_quicker(
        length, megabits_,
        {pinning.fixed_ns + unpinning.fixed_ns, pinning.ns_per_byte + unpinning.ns_per_byte});
}

bool Pinning::wire_hides_copies() const {
    return copy_ns_per_byte * megabits_ <= 8000;
}

[[gnu::noinline]] Pinning::Choice Pinning::choose(std::byte* base, std::size_t length, Access access) {
    const Sighting sighting = context_.memory.sight(base, length, access);
    const bool is_cached = sighting.kind == Sighting::Kind::cached;
    const bool pays = sighting.kind == Sighting::Kind::seen && sighting.earlier_uses >= uses_before_caching;
    if (!is_cached && !pays) {
        ++context_.counters.cache_misses;
        return {.copy = prefers_copy(length)};
    }
    Pin whole = context_.memory.cached(base, length, access);
    const bool copy_instead = !whole && prefers_copy(length);
    return {std::move(whole), copy_instead};
}

Pinning::Chunk Pinning::pin_chunk(Role role, std::byte* base, std::size_t length, Access access) {
    std::size_t& charged = charged_[static_cast<std::size_t>(role)];
    const std::size_t charge = context_.memory.charge(length, all_rails);
    Chunk chunk;
    if (charged + charge <= context_.memory.limit() / 2) {
        chunk.pin_ = context_.memory.pin(base, length, access);
    }
    if (chunk) {
        charged += charge;
        chunk.account_ = {&charged, {charge}};
        ++context_.counters.pipeline_chunks;
    }
    return chunk;
}

} // namespace ibring
