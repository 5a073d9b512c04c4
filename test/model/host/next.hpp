// Calling the C library's own version of a function that the model replaces.
#pragma once

#include <dlfcn.h>

#define NEXT(function)                                                                                       \
    ([] {                                                                                                    \
        static auto* const next = reinterpret_cast<decltype(&(function))>(dlsym(RTLD_NEXT, #function));      \
        return next;                                                                                         \
    }())
