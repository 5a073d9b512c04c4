#include "wire/digest.hpp"

#define XXH_INLINE_ALL
// An x86 without AVX2 is most likely emulated, where plain multiplies are many times faster than SSE2.
#ifdef __x86_64__
#define XXH_VECTOR XXH_SCALAR
#endif
#include <xxhash.h>

namespace ibring {

[[gnu::noinline]] std::uint64_t portable_digest(const void* data, std::size_t length) {
    return XXH3_64bits(data, length);
}

[[gnu::flatten]] std::uint64_t digest(const void* data, std::size_t length) {
    // Short inputs use no vectors. Inside this test the compiler keeps only their branch of XXH3.
    if (length > 16 && length <= 128) [[likely]] {
        return XXH3_64bits(data, length);
    }
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        return avx2_digest(data, length);
    }
#endif
    return portable_digest(data, length);
}

} // namespace ibring
