#include "support/pattern.hpp"

#include "support/harness.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>
#include <vector>

namespace mpitest {
namespace {

// One addition for eight bytes: an emulated CPU spends its time in the transport, not here.
constexpr Seed stride = 0x9e3779b97f4a7c15;
constexpr std::size_t word = sizeof(Seed);
constexpr std::size_t guard_size = 64;
constexpr Seed guard_seed = 0x6775617264;

std::byte expected_at(std::size_t index, Seed seed) {
    return std::bit_cast<std::array<std::byte, word>>(seed_of(seed) + index / word * stride)[index % word];
}

[[noreturn]] void report_wrong(std::span<const std::byte> bytes, Seed seed, std::size_t from) {
    std::size_t first = bytes.size();
    std::size_t last = 0;
    std::size_t wrong = 0;
    for (std::size_t index = from; index < bytes.size(); ++index) {
        if (bytes[index] != expected_at(index, seed)) {
            first = std::min(first, index);
            last = index;
            ++wrong;
        }
    }
    fail(fmt::format("{} of the {} bytes at {} are wrong, from offset {} to {}{}", wrong, bytes.size(),
                     static_cast<const void*>(bytes.data()), first, last,
                     seed == guard_seed ? " (a buffer's guard)" : ""));
}

std::array<Bytes, 2> guards_of(Bytes bytes) {
    return {Bytes{bytes.data() - guard_size, guard_size}, Bytes{bytes.data() + bytes.size(), guard_size}};
}

void verify_arrival(Bytes bytes, Seed seed, const MPI_Status& status) {
    int count = 0;
    MPI_Get_count(&status, MPI_BYTE, &count);
    CHECK_THAT(count, ==, bytes.size());
    verify(bytes, seed);
}

} // namespace

void fill(Bytes bytes, Seed seed) {
    Seed value = seed_of(seed);
    std::size_t index = 0;
    for (; index + word <= bytes.size(); index += word, value += stride) {
        std::memcpy(&bytes[index], &value, word);
    }
    for (; index < bytes.size(); ++index) {
        bytes[index] = expected_at(index, seed);
    }
}

void verify(std::span<const std::byte> bytes, Seed seed) {
    Seed value = seed_of(seed);
    std::size_t index = 0;
    while (index + word <= bytes.size() && std::memcmp(&bytes[index], &value, word) == 0) {
        index += word;
        value += stride;
    }
    for (; index < bytes.size(); ++index) {
        if (bytes[index] != expected_at(index, seed)) {
            report_wrong(bytes, seed, index);
        }
    }
}

Buffer::Buffer(std::size_t size, std::size_t offset) {
    const std::size_t start = static_cast<std::size_t>(getpagesize()) + offset;
    const std::size_t length = start + size + guard_size;
    void* base = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(base != MAP_FAILED);
    mapping_ = {static_cast<std::byte*>(base), length};
    bytes_ = mapping_.subspan(start, size);
    for (const Bytes guard : guards_of(bytes_)) {
        fill(guard, guard_seed);
    }
}

Buffer::Buffer(Buffer&& other) noexcept
    : mapping_(std::exchange(other.mapping_, {})), bytes_(std::exchange(other.bytes_, {})) {}

Buffer::~Buffer() {
    if (mapping_.empty()) {
        return;
    }
    for (const Bytes guard : guards_of(bytes_)) {
        verify(guard, guard_seed);
    }
    munmap(mapping_.data(), mapping_.size());
}

void send(Bytes bytes, Seed seed, int to, int tag, MPI_Comm comm) {
    fill(bytes, seed);
    CHECK(MPI_Send(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, to, tag, comm) == MPI_SUCCESS);
}

void receive(Bytes bytes, Seed seed, int from, int tag, MPI_Comm comm) {
    fill(bytes, ~seed);
    MPI_Status status;
    CHECK(MPI_Recv(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, from, tag, comm, &status) ==
          MPI_SUCCESS);
    verify_arrival(bytes, seed, status);
}

void exchange(Bytes out, Bytes in, Seed seed, int peer, MPI_Comm comm) {
    int self = 0;
    MPI_Comm_rank(comm, &self);
    fill(out, seed_of(seed, self));
    fill(in, ~seed);
    MPI_Status status;
    CHECK(MPI_Sendrecv(out.data(), static_cast<int>(out.size()), MPI_BYTE, peer, 0, in.data(),
                       static_cast<int>(in.size()), MPI_BYTE, peer, 0, comm, &status) == MPI_SUCCESS);
    verify_arrival(in, seed_of(seed, peer), status);
}

void all_to_all(std::size_t size, Seed seed, MPI_Comm comm) {
    int self = 0;
    int members = 0;
    MPI_Comm_rank(comm, &self);
    MPI_Comm_size(comm, &members);
    const Buffer out(size * members, 1);
    const Buffer in(size * members, 3);
    const auto part = [size](const Buffer& whole, int peer) {
        return whole.bytes().subspan(peer * size, size);
    };
    const int count = static_cast<int>(size);
    std::vector<MPI_Request> requests;
    for (int peer = 0; peer < members; ++peer) {
        fill(part(out, peer), seed_of(seed, self, peer));
        MPI_Irecv(part(in, peer).data(), count, MPI_BYTE, peer, 0, comm, &requests.emplace_back());
        MPI_Isend(part(out, peer).data(), count, MPI_BYTE, peer, 0, comm, &requests.emplace_back());
    }
    CHECK(MPI_Waitall(2 * members, requests.data(), MPI_STATUSES_IGNORE) == MPI_SUCCESS);
    for (int peer = 0; peer < members; ++peer) {
        verify(part(in, peer), seed_of(seed, peer, self));
    }
}

std::size_t mixed_size(Seed seed, std::size_t largest) {
    constexpr std::array<std::size_t, 8> limits{8, 64, 64, 300, 2 * kib, 9 * kib, 20 * kib, SIZE_MAX};
    const std::size_t limit = std::min(limits[seed_of(seed, 1) % limits.size()], largest);
    return seed_of(seed, 2) % (limit + 1);
}

} // namespace mpitest
