// Bytes that depend on a seed and on their position, so that stale, shifted or swapped data is noticed.
#pragma once

#include <mpi.h>

#include <cstddef>
#include <cstdint>
#include <span>

namespace mpitest {

using Seed = std::uint64_t;
using Bytes = std::span<std::byte>;

/// Mixes a few numbers, such as sender, receiver and round. The result also serves as a random number.
template <typename... Numbers>
constexpr Seed seed_of(Numbers... numbers) {
    Seed seed = 0;
    ((seed = (seed + static_cast<Seed>(numbers) + 1) * 0xd1342543de82ef95, seed ^= seed >> 29), ...);
    return seed;
}

void fill(Bytes bytes, Seed seed);
/// Ends the job, naming the wrong range, unless `bytes` is what `fill` makes.
void verify(std::span<const std::byte> bytes, Seed seed);

/// Newly mapped memory that starts `offset` bytes into a page, between two runs of guard bytes.
class Buffer {
public:
    explicit Buffer(std::size_t size, std::size_t offset = 0);
    Buffer(Buffer&& other) noexcept;
    Buffer& operator=(Buffer&&) = delete;
    /// Ends the job if a guard has changed.
    ~Buffer();

    [[nodiscard]] std::byte* data() const { return bytes_.data(); }
    [[nodiscard]] std::size_t size() const { return bytes_.size(); }
    [[nodiscard]] int count() const { return static_cast<int>(size()); }
    [[nodiscard]] Bytes bytes() const { return bytes_; }

private:
    Bytes mapping_;
    Bytes bytes_;
};

/// Fills, then sends.
void send(Bytes bytes, Seed seed, int to, int tag = 0, MPI_Comm comm = MPI_COMM_WORLD);
/// Spoils `bytes`, receives, then checks the length and every byte.
void receive(Bytes bytes, Seed seed, int from, int tag = 0, MPI_Comm comm = MPI_COMM_WORLD);
/// Both at once, with one peer that passes the same seed.
void exchange(Bytes out, Bytes in, Seed seed, int peer, MPI_Comm comm = MPI_COMM_WORLD);
/// Every rank sends `size` checked bytes to every rank, itself included, all at once.
void all_to_all(std::size_t size, Seed seed, MPI_Comm comm = MPI_COMM_WORLD);

/// A length that takes one of the transport's paths: mostly small, now and then up to `largest`.
std::size_t mixed_size(Seed seed, std::size_t largest);

} // namespace mpitest
