#include "memory/user_heap.hpp"

#include "common/text.hpp"
#include "memory/pinned_memory.hpp"

#include <fmt/core.h>

#include <bit>

namespace ibring {

UserHeap::~UserHeap() {
    // The program may still read what it never freed.
    for (auto& [base, block] : blocks_) {
        [[maybe_unused]] const std::byte* const left_mapped = block.pages.release();
    }
}

void* UserHeap::allocate(std::size_t length, std::size_t alignment) {
    const std::size_t size = AddressRange{0, std::max<std::size_t>(length, 1)}.pages().end;
    const std::string failed = fmt::format("MPI_Alloc_mem of {} failed, as ", format_size(length));
    Block block{.pages = size <= PTRDIFF_MAX ? map_pages(size, std::bit_ceil(alignment)) : nullptr};
    if (!block.pages) {
        throw Error("", failed + "the kernel has no such memory to give", "ask for less");
    }
    std::byte* const base = block.pages.get();
    topology_.bind(base, size, topology_.local_node());
    block.pin = memory_.pin(base, size, Access::all);
    if (!block.pin) {
        throw Error("", failed + memory_.last_refusal(),
                    std::string(raise_pin_limit) + ", or leave out mpool_hints=ibring");
    }
    blocks_.emplace(base, std::move(block));
    return base;
}

void UserHeap::free(void* base) {
    if (blocks_.erase(static_cast<std::byte*>(base)) == 0) {
        log_.warn(Error("", fmt::format("{} is not the start of a block from MPI_Alloc_mem", base),
                        "free each block once, by the address that it was given"));
    }
}

Pin UserHeap::find(AddressRange range) const {
    const auto after = blocks_.upper_bound(reinterpret_cast<std::byte*>(range.begin));
    if (after == blocks_.begin()) {
        return {};
    }
    const auto& [base, block] = *std::prev(after);
    return AddressRange::of(base, block.pin.registration().length).contains(range) ? block.pin.share()
                                                                                   : Pin();
}

} // namespace ibring
