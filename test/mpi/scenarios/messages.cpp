// One message at a time: every length that changes its path, and every shape of buffer.
#include "ibring/settings.hpp"
#include "support/harness.hpp"
#include "support/pattern.hpp"

#include <sys/mman.h>

#include <cstring>
#include <utility>

using namespace mpitest;

namespace {

/// From the leader to its partner, or back.
void one_way(Bytes bytes, Seed seed, bool from_leader) {
    if (leads() == from_leader) {
        send(bytes, seed, partner());
    } else {
        receive(bytes, seed, partner());
    }
}

/// Each message ends at the buffer's guard, so its address changes with its length.
void every_size(std::size_t from, std::size_t to) {
    const Buffer buffer(to, 1 + 2 * rank());
    for (std::size_t size = from; size <= to; ++size) {
        one_way(buffer.bytes().last(size), seed_of(size, 0), true);
        one_way(buffer.bytes().last(size), seed_of(size, 1), false);
    }
}

/// `count` blocks of `length` bytes, `gap` bytes apart.
struct Layout {
    std::size_t count;
    std::size_t length;
    std::size_t gap;

    [[nodiscard]] std::size_t extent() const { return count * (length + gap); }
    [[nodiscard]] std::size_t start(std::size_t block) const { return block * (length + gap); }

    [[nodiscard]] MPI_Datatype commit() const {
        MPI_Datatype type = MPI_DATATYPE_NULL;
        MPI_Type_vector(static_cast<int>(count), static_cast<int>(length), static_cast<int>(length + gap),
                        MPI_BYTE, &type);
        MPI_Type_commit(&type);
        return type;
    }

    /// Memory as it should be: the message in the blocks, and a background in the gaps.
    [[nodiscard]] Buffer image(Seed message, Seed background) const {
        const Buffer packed(count * length);
        fill(packed.bytes(), message);
        Buffer result(extent(), 3);
        fill(result.bytes(), background);
        for (std::size_t block = 0; block < count; ++block) {
            std::memcpy(result.data() + start(block), packed.data() + block * length, length);
        }
        return result;
    }
};

void transfer_with(const Layout& layout, Seed seed) {
    MPI_Datatype type = layout.commit();
    const Buffer expected = layout.image(seed, seed_of(rank()));
    if (leads()) {
        MPI_Send(expected.data(), 1, type, partner(), 0, MPI_COMM_WORLD);
    } else {
        const Buffer actual = layout.image(~seed, seed_of(rank()));
        MPI_Recv(actual.data(), 1, type, partner(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(std::memcmp(actual.data(), expected.data(), layout.extent()) == 0);
    }
    MPI_Type_free(&type);
}

} // namespace

// Passes the inline limit of every device, and a quarter of any ring up to 4 KiB.
SCENARIO(small_sizes) {
    every_size(0, 1100);
}

// Open MPI's and ibring's headers count towards a limit, so each is approached from well below.
SCENARIO(medium_sizes) {
    const ibring::Settings defaults;
    constexpr std::size_t longest_record = 8256;
    // These limits include a header of Open MPI's, whose length varies.
    for (const std::size_t limit : {4 * kib, longest_record, defaults.eager_limit}) {
        every_size(limit - 100, limit + 8);
    }
    every_size(defaults.burst_limit - 1, defaults.burst_limit + 1);
}

// The first chunk, chunk_size and max_transfer are powers of two, and a buffer's first, second and third
// uses each take another path.
SCENARIO(large_sizes) {
    for (std::size_t power = 16 * kib; power <= argument_or(2 * mib); power *= 2) {
        for (const std::size_t size : {power - 1, power, power + 1, power + power / 4 + 1}) {
            const Buffer buffer(size, size % 2 == 0 ? 0 : 4095 - 2 * rank());
            for (int use = 0; use < 3; ++use) {
                one_way(buffer.bytes(), seed_of(size, use), size != power + 1);
            }
        }
    }
}

SCENARIO(datatypes) {
    for (const std::size_t blocks : {1, 4, 90, 100, 700, 5000}) {
        const Layout whole{1, blocks * 91, 0};
        const Layout narrow{blocks * 13, 7, 2};
        const Layout wide{blocks, 91, 37};
        for (const auto& [sent, received] : {std::pair{narrow, wide}, {whole, wide}, {wide, whole}}) {
            transfer_with(leads() ? sent : received, seed_of(blocks, sent.length));
        }
    }
}

// The address stays and the pages change, once the buffer has been used often enough to be cached.
SCENARIO(remapped) {
    for (const std::size_t size : {128 * kib, 3 * mib}) {
        const Buffer buffer(size);
        for (int round = 0; round < 12; ++round) {
            if (round % 3 == 0) {
                CHECK(munmap(buffer.data(), size) == 0);
                CHECK(mmap(buffer.data(), size, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == buffer.data());
            }
            one_way(buffer.bytes(), seed_of(size, round), true);
        }
    }
}

SCENARIO(read_only) {
    for (const std::size_t size : {4 * kib, 128 * kib, 3 * mib}) {
        const Buffer buffer(size);
        if (leads()) {
            fill(buffer.bytes(), size);
            CHECK(mprotect(buffer.data(), size, PROT_READ) == 0);
        }
        for (int use = 0; use < 3; ++use) {
            if (leads()) {
                MPI_Send(buffer.data(), buffer.count(), MPI_BYTE, partner(), 0, MPI_COMM_WORLD);
            } else {
                receive(buffer.bytes(), size, partner());
            }
        }
    }
}

// The argument is in MiB.
SCENARIO(exchange) {
    const Buffer out(argument_or(1) * mib, 1);
    const Buffer in(out.size(), 3);
    exchange(out.bytes(), in.bytes(), 1, partner());
}

SCENARIO(past_4_gib) {
    constexpr int blocks = 4100;
    const Buffer buffer(blocks * (mib + 1), 1);
    MPI_Datatype block = Layout{1, mib + 1, 0}.commit();
    if (leads()) {
        fill(buffer.bytes(), blocks);
        MPI_Send(buffer.data(), blocks, block, partner(), 0, MPI_COMM_WORLD);
    } else {
        MPI_Recv(buffer.data(), blocks, block, partner(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        verify(buffer.bytes(), blocks);
    }
    MPI_Type_free(&block);
}
