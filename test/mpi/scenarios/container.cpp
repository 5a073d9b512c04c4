// What a container denies.
#include "../../unit/ucx/forbid_call.hpp"
#include "support/harness.hpp"

#include <sys/syscall.h>

#include <cstdlib>

namespace {

// Before main, since a quicker peer can open a link while this rank is still inside MPI_Init.
const bool forbidden = std::getenv("IBRING_TEST_FORBID_CMA") != nullptr &&
                       forbid_call(SYS_process_vm_readv) && forbid_call(SYS_process_vm_writev);

} // namespace

SCENARIO(cross_memory_attach_is_forbidden) {
    CHECK(forbidden);
}
