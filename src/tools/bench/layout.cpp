#include "tools/bench/layout.hpp"

#include <algorithm>

namespace ibring::bench {
namespace {

constexpr std::size_t block = 512;
constexpr std::size_t block_spacing = 2;
constexpr std::size_t alignment = 64;

} // namespace

Layout::Layout(const Case& what) : size_(what.size), strided_(what.test->buffers == Buffers::strided) {
    if (!strided_) {
        return;
    }
    const std::size_t rest = size_ % block;
    MPI_Type_vector(static_cast<int>(size_ / block), block, block * block_spacing, MPI_BYTE, &type_);
    if (rest != 0) {
        const std::array lengths{1, static_cast<int>(rest)};
        const std::array offsets{MPI_Aint{0}, static_cast<MPI_Aint>((size_ - rest) * block_spacing)};
        std::array parts{type_, MPI_BYTE};
        MPI_Type_create_struct(parts.size(), lengths.data(), offsets.data(), parts.data(), &type_);
        MPI_Type_free(parts.data());
    }
    MPI_Type_commit(&type_);
}

Layout::~Layout() {
    if (strided_) {
        MPI_Type_free(&type_);
    }
}

std::size_t Layout::extent() const {
    return (size_ * (strided_ ? block_spacing : 1) + alignment - 1) / alignment * alignment;
}

void Layout::gather(const std::byte* start) {
    packed_.resize(size_);
    for (std::size_t done = 0; done < size_; done += block) {
        std::copy_n(start + done * block_spacing, std::min(block, size_ - done), &packed_[done]);
    }
}

void Layout::scatter(std::byte* start) const {
    for (std::size_t done = 0; done < size_; done += block) {
        std::copy_n(&packed_[done], std::min(block, size_ - done), start + done * block_spacing);
    }
}

} // namespace ibring::bench
