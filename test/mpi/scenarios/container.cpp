// What a container denies. These scenarios come first, before any link exists.
#include "../../unit/ucx/forbid_call.hpp"
#include "support/harness.hpp"

#include <sys/syscall.h>

SCENARIO(forbid_cross_memory_attach) {
    CHECK(forbid_call(SYS_process_vm_readv));
    CHECK(forbid_call(SYS_process_vm_writev));
}
