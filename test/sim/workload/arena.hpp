// A rank's buffers for large transfers. They are reused, so the cache hits, and watched while they are free.
#pragma once

#include "sim/cluster/pages.hpp"
#include "sim/cluster/process.hpp"

#include <array>

namespace ibring::sim {

class Arena {
public:
    static constexpr std::size_t slots = 8;
    static constexpr std::size_t longest = 40 * kib;

    explicit Arena(Process& process) : process_(process) {}

    [[nodiscard]] bool has_room() const;
    std::span<std::byte> acquire(std::size_t length);
    /// Sometimes unmaps the pages too.
    void release(std::span<std::byte> buffer);
    /// Aborts if anything was written outside the buffers in use.
    void check() const;

private:
    static constexpr std::size_t slot_size = longest + 2 * small_page;
    static constexpr std::byte unused{0xee};

    void check(std::size_t slot) const;

    Process& process_;
    Pages pages_{slots * slot_size, unused};
    std::array<bool, slots> taken_{};
};

} // namespace ibring::sim
