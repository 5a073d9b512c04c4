// Compiled with -mavx2, which XXH3 detects.
#include "wire/digest.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

std::uint64_t ibring::avx2_digest(const void* data, std::size_t length) {
    return XXH3_64bits(data, length);
}
