// Fresh pages, straight from the kernel.
#pragma once

#include "memory/address_range.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <memory>

namespace ibring {

struct Unmap {
    std::size_t length = 0;
    void operator()(std::byte* base) const { munmap(base, length); }
};

using AnonymousPages = std::unique_ptr<std::byte, Unmap>;

/// `length` is in whole pages, and `alignment` a power of two. Null if the kernel refuses.
[[nodiscard]] inline AnonymousPages map_pages(std::size_t length, std::size_t alignment = 1) {
    const std::size_t slack = std::max(alignment, page_size()) - page_size();
    void* const mapped =
        mmap(nullptr, length + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) {
        return nullptr;
    }
    const auto address = reinterpret_cast<std::uintptr_t>(mapped);
    const std::size_t before = align_up(address, alignment) - address;
    std::byte* const base = static_cast<std::byte*>(mapped) + before;
    if (before != 0) {
        munmap(mapped, before);
    }
    if (before != slack) {
        munmap(base + length, slack - before);
    }
    return {base, Unmap{length}};
}

} // namespace ibring
