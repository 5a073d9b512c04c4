// Makes Open MPI's internal headers valid C++. Include them after this one, inside `extern "C"`.
#pragma once

#include <opal_config.h>

// One of 5.0's headers opens a C block and never closes it.
#undef BEGIN_C_DECLS
#undef END_C_DECLS
#define BEGIN_C_DECLS
#define END_C_DECLS

// 6.0's headers use C's spellings.
#define _Static_assert static_assert
#define _Alignof alignof

// C++ has no _Atomic. The compiler's built-ins give the same layout to every structure that ibring touches.
#if defined(OPAL_USE_C11_ATOMICS) && OPAL_USE_C11_ATOMICS
#undef OPAL_USE_C11_ATOMICS
#undef OPAL_USE_GCC_BUILTIN_ATOMICS
#define OPAL_USE_C11_ATOMICS 0
#define OPAL_USE_GCC_BUILTIN_ATOMICS 1
#endif
