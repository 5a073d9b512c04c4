// Pinned memory for MPI_Alloc_mem. The companion mpool component finds this as the module's btl_mpool.
#pragma once

#include "mca/opal.hpp"

namespace ibring::mca {

class Module;

struct UserMemory : mca_mpool_base_module_t {
    /// When `mpool_alloc` returns null, it has said why.
    explicit UserMemory(Module& owner);

    Module& module;
};

} // namespace ibring::mca
