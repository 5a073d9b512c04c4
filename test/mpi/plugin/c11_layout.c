#include "layout.h"

#include <opal/mca/btl/btl.h>
#include <opal/util/proc.h>

_Static_assert(OPAL_USE_C11_ATOMICS, "the patched opal_config.h must be the one in use");

const size_t layout_in_c[] = {SHARED_LAYOUT};
