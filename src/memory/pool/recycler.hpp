// The heap for the protocol's list and map nodes.
#pragma once

#include "memory/pool/poison.hpp"

#include <array>
#include <memory_resource>

namespace ibring {

/// Keeps freed small blocks on one stack for each size. The standard pool behind it searches its chunks on
/// every call, at about 150 instructions.
class Recycler final : public std::pmr::memory_resource {
    static constexpr std::size_t step = alignof(std::max_align_t);
    static constexpr std::size_t largest = 512;

    struct Idle {
        Idle* next;
    };

    static bool is_small(std::size_t size, std::size_t alignment) {
        return size - 1 < largest && alignment <= step;
    }
    static std::size_t steps(std::size_t size) { return (size + step - 1) / step; }

    void* do_allocate(std::size_t size, std::size_t alignment) override {
        if (!is_small(size, alignment)) {
            return pool_.allocate(size, alignment);
        }
        Idle*& top = idle_[steps(size)];
        if (top == nullptr) {
            return pool_.allocate(steps(size) * step, step);
        }
        Idle* const block = top;
        unpoison(block, steps(size) * step);
        top = block->next;
        return block;
    }

    void do_deallocate(void* block, std::size_t size, std::size_t alignment) override {
        if (!is_small(size, alignment)) {
            pool_.deallocate(block, size, alignment);
            return;
        }
        Idle*& top = idle_[steps(size)];
        top = new (block) Idle{top};
        poison(block, steps(size) * step);
    }

    [[nodiscard]] bool do_is_equal(const memory_resource& other) const noexcept override {
        return this == &other;
    }

    std::pmr::unsynchronized_pool_resource pool_{
        {.max_blocks_per_chunk = 64, .largest_required_pool_block = std::size_t{64} << 10}};
    std::array<Idle*, largest / step + 1> idle_{};
};

} // namespace ibring
