// Memory for simulated applications. It starts on a page, so what pinning it costs never depends on malloc.
#pragma once

#include "sim/fabric/registry.hpp"

#include <cstdlib>
#include <cstring>
#include <span>

namespace ibring::sim {

/// At most `noise_size` bytes that look random, with a few runs of zeros and of ones.
inline constexpr std::size_t noise_size = 64 * 1024;
std::span<const std::byte> noise(std::size_t length, std::uint64_t variant);

class Pages {
public:
    Pages(std::size_t length, std::byte fill)
        : length_(length), memory_(static_cast<std::byte*>(
                               std::aligned_alloc(small_page, (length / small_page + 1) * small_page))) {
        std::memset(memory_.get(), std::to_integer<int>(fill), length);
    }

    [[nodiscard]] std::byte* data() const { return memory_.get(); }
    [[nodiscard]] std::size_t size() const { return length_; }
    [[nodiscard]] std::span<std::byte> bytes() const { return {data(), length_}; }

private:
    struct Free {
        void operator()(std::byte* memory) const { std::free(memory); }
    };

    std::size_t length_;
    std::unique_ptr<std::byte, Free> memory_;
};

inline bool same_bytes(std::span<const std::byte> a, std::span<const std::byte> b) {
    return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size()) == 0);
}

} // namespace ibring::sim
