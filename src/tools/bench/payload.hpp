// Message buffers, and the contents that --verify puts in them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace ibring::bench {

/// Anonymous memory with every page present. It never comes from malloc, which would hand the same pages
/// back and so turn a fresh buffer into a reused one.
class Mapping {
public:
    explicit Mapping(std::size_t length, bool shared = false); ///< Throws Error.
    Mapping(const Mapping&) = delete;
    Mapping& operator=(const Mapping&) = delete;
    ~Mapping();

    [[nodiscard]] std::byte* data() const { return data_; }

private:
    std::size_t length_;
    std::byte* data_;
};

/// Writes contents that depend on the position and on `serial`. Consecutive serials differ in their first
/// byte, so even a one-byte message that is lost or repeated shows.
void fill(std::span<std::byte> message, std::uint64_t serial);

/// Where `message` first differs from what fill() writes.
std::optional<std::size_t> first_wrong_byte(std::span<const std::byte> message, std::uint64_t serial);

/// Makes every byte wrong for `serial`, so that one which never arrives cannot pass.
void spoil(std::span<std::byte> message, std::uint64_t serial);

} // namespace ibring::bench
