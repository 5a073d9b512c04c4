// The 64-bit check over a record's bytes: XXH3, which gives one value whichever instructions compute it.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace ibring {

/// Uses the widest vectors that this CPU has.
std::uint64_t digest(const void* data, std::size_t length);

/// Uses only what every CPU of the architecture has.
std::uint64_t portable_digest(const void* data, std::size_t length);

#ifdef __x86_64__
std::uint64_t avx2_digest(const void* data, std::size_t length);
#endif

/// Goes between a check that passed and the use of the bytes that it covered.
inline void acquire_fence() {
#ifdef __SANITIZE_THREAD__
    std::atomic_signal_fence(std::memory_order_acquire); // ThreadSanitizer rejects real fences.
#else
    std::atomic_thread_fence(std::memory_order_acquire);
#endif
}

} // namespace ibring
