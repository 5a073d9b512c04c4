// Reaches one of Open MPI's own parameters, which its interface will not set once they are registered.
#pragma once

#include "mca/opal.hpp"

namespace ibring::mca {

template <typename Value>
struct HostVariable {
    explicit HostVariable(const char* name) {
        int index = 0;
        if (mca_base_var_find_by_name(name, &index) == OPAL_SUCCESS) {
            mca_base_var_get_value(index, static_cast<void*>(&value), &source, nullptr);
        }
    }

    Value* value = nullptr; ///< Open MPI's own storage. Null if it has no such parameter.
    mca_base_var_source_t source = MCA_BASE_VAR_SOURCE_DEFAULT;
};

} // namespace ibring::mca
