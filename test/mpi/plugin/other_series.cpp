// A program in which Open MPI seems to be another version: the plugin finds this symbol before Open MPI's.
#include "support/harness.hpp"
#include "support/pattern.hpp"

extern "C" [[gnu::visibility("default")]] const char opal_version_string[] = "3.1.6";

SCENARIO(shared_memory) {
    mpitest::all_to_all(mpitest::kib, 1);
}
