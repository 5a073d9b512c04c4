// A library that is loaded after the watch has begun.
#include <sys/mman.h>

extern "C" [[gnu::visibility("default")]] int advise(void* base, size_t length, int advice) {
    return madvise(base, length, advice);
}
