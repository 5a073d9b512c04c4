// A program in which one of Open MPI's classes seems larger, as in a debug or CUDA build.
// Open MPI only allocates more for it.
#include "mca/opal_prelude.hpp"
#include "support/harness.hpp"
#include "support/pattern.hpp"

#include <cstdlib>
#include <dlfcn.h>

extern "C" {
#include <opal/class/opal_object.h>
}

namespace {

[[gnu::constructor]] void enlarge_class() {
    if (const char* name = std::getenv("LARGER_CLASS")) {
        static_cast<opal_class_t*>(dlsym(RTLD_DEFAULT, name))->cls_sizeof += 16;
    }
}

} // namespace

SCENARIO(shared_memory) {
    mpitest::all_to_all(mpitest::kib, 1);
}
