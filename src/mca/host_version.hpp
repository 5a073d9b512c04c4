// Open MPI's loader takes a plugin built for any series, although its structures differ between them.
#pragma once

#include "mca/opal_prelude.hpp"

#include <cstdio>

extern "C" const char opal_version_string[];

namespace ibring::mca {

/// Must be asked before any other call into Open MPI. An Open MPI whose builder replaced the version with
/// other text (--with-ident-string) cannot be told apart, and gets the benefit of the doubt.
inline bool built_for_this_open_mpi() {
    int major = 0;
    int minor = 0;
    return std::sscanf(opal_version_string, "%d.%d.", &major, &minor) != 2 ||
           (major == OPAL_MAJOR_VERSION && minor == OPAL_MINOR_VERSION);
}

} // namespace ibring::mca
