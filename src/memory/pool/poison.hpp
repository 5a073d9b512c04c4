// Tells AddressSanitizer which pooled bytes nobody may touch. Nothing in other builds.
#pragma once

#include <cstddef>

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#endif

namespace ibring {

inline void poison([[maybe_unused]] const void* base, [[maybe_unused]] std::size_t length) {
#if defined(__SANITIZE_ADDRESS__)
    __asan_poison_memory_region(base, length);
#endif
}

inline void unpoison([[maybe_unused]] const void* base, [[maybe_unused]] std::size_t length) {
#if defined(__SANITIZE_ADDRESS__)
    __asan_unpoison_memory_region(base, length);
#endif
}

} // namespace ibring
