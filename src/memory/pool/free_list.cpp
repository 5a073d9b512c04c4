#include "memory/pool/free_list.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace ibring {
namespace {

/// A registration stalls its caller, so a list never grows by more at once.
constexpr std::size_t largest_chunk = Segment::place_size;

std::size_t stride(const FreeList::Shape& shape) {
    return align_up(std::max<std::size_t>(shape.item_size, 1), FreeList::item_alignment);
}

std::size_t chunk_bytes(const FreeList::Shape& shape, std::size_t items) {
    return align_up(items * stride(shape), page_size());
}

} // namespace

FreeList::FreeList(PinnedMemory& memory, Counters& counters, Shape shape)
    : counters_(counters), shape_(std::move(shape)), memory_(memory) {
    shape_.maximum = std::max(shape_.maximum, shape_.minimum);
    if (shape_.minimum != 0 && !add_chunk(shape_.minimum)) {
        throw exhausted();
    }
}

FreeList::~FreeList() {
    counters_.fragments_out -= out_;
    for (const Chunk& chunk : chunks_) {
        unpoison(chunk.memory.pin.registration().base, chunk.memory.pin.registration().length);
    }
}

std::size_t FreeList::minimum_bytes(const Shape& shape) {
    return chunk_bytes(shape, shape.minimum);
}

bool FreeList::grow() {
    if (owned_ == shape_.maximum) {
        return false;
    }
    ++counters_.list_chunks_asked;
    const std::size_t items = std::clamp<std::size_t>(shape_.per_chunk, 1, shape_.maximum - owned_);
    const std::size_t doubled = std::min({owned_, largest_chunk / stride(shape_), shape_.maximum - owned_});
    // With no item to wait for, a single one is worth a registration.
    if ((doubled > items && add_chunk(doubled)) || add_chunk(items) ||
        (owned_ == 0 && items > 1 && add_chunk(1))) {
        ++counters_.list_chunks_granted;
        return true;
    }
    if (shape_.essential && owned_ == 0 && ++failures_ >= patience) {
        throw exhausted();
    }
    return false;
}

bool FreeList::add_chunk(std::size_t items) {
    const std::size_t bytes = chunk_bytes(shape_, items);
    // The minimum is never given back, so it need not take up the pool.
    ListMemory memory = owned_ < shape_.minimum
                            ? ListMemory{.pin = memory_.allocate(bytes, shape_.access, shape_.rail)}
                            : memory_.allocate_from_pool(bytes, shape_.access, shape_.rail);
    if (!memory.pin) {
        return false;
    }
    // The rest of the last page is pinned anyway.
    items = std::min(bytes / stride(shape_), shape_.maximum - owned_);
    Chunk& chunk = chunks_.emplace_back(Chunk{std::move(memory), std::vector<Fragment>(items)});
    const Registration& registration = chunk.memory.pin.registration();
    poison(registration.base, bytes);
    for (std::size_t i = items; i-- > 0;) {
        chunk.fragments[i] = {registration.base + i * stride(shape_), &registration, this, free_,
                              static_cast<std::uint32_t>(owned_ + i)};
        free_ = &chunk.fragments[i];
    }
    owned_ += items;
    return true;
}

void FreeList::trim(std::size_t keep) {
    while (!chunks_.empty()) {
        Chunk& newest = chunks_.back();
        const std::size_t first = owned_ - newest.fragments.size();
        if (first < std::max(keep, shape_.minimum)) {
            return;
        }
        std::size_t idle = 0;
        for (const Fragment* fragment = free_; fragment != nullptr; fragment = fragment->next_free) {
            idle += fragment->ordinal >= first ? 1 : 0;
        }
        if (idle != newest.fragments.size()) {
            return;
        }
        for (Fragment** place = &free_; *place != nullptr;) {
            if ((*place)->ordinal >= first) {
                *place = (*place)->next_free;
            } else {
                place = &(*place)->next_free;
            }
        }
        unpoison(newest.memory.pin.registration().base, newest.memory.pin.registration().length);
        newest.memory.hand_back();
        chunks_.pop_back();
        owned_ = first;
    }
}

Error FreeList::exhausted() const {
    return {"", fmt::format("the pool '{}' has no buffers, as {}", shape_.name, memory_.last_refusal()),
            std::string(raise_pin_limit)};
}

} // namespace ibring
