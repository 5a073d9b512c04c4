// Ranges of addresses, and page arithmetic.
#pragma once

#include <cstddef>
#include <cstdint>

#include <unistd.h>

namespace ibring {

[[nodiscard]] inline std::size_t page_size() {
    return static_cast<std::size_t>(getpagesize());
}

/// `unit` is a power of two.
[[nodiscard]] constexpr std::size_t align_up(std::size_t value, std::size_t unit) {
    return (value + unit - 1) & ~(unit - 1);
}

/// The addresses from `begin` up to, but not including, `end`.
struct AddressRange {
    std::uintptr_t begin = 0;
    std::uintptr_t end = 0;

    [[nodiscard]] static AddressRange of(const void* base, std::size_t length) {
        const auto first = reinterpret_cast<std::uintptr_t>(base);
        return {first, length > UINTPTR_MAX - first ? UINTPTR_MAX : first + length};
    }
    [[nodiscard]] static constexpr AddressRange everything() { return {0, UINTPTR_MAX}; }

    [[nodiscard]] std::size_t size() const { return end - begin; }
    [[nodiscard]] bool contains(AddressRange other) const { return begin <= other.begin && other.end <= end; }
    [[nodiscard]] bool overlaps(AddressRange other) const { return begin < other.end && other.begin < end; }

    /// The whole pages that this range touches.
    [[nodiscard]] AddressRange pages() const {
        const std::size_t page = page_size();
        return {begin & ~(page - 1), end > UINTPTR_MAX - page ? UINTPTR_MAX : align_up(end, page)};
    }

    bool operator==(const AddressRange&) const = default;
};

} // namespace ibring
