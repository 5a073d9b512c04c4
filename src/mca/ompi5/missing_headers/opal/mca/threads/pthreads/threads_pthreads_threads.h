// Open MPI 5.0's installed headers include this one, but do not install it.
#pragma once

#include <sched.h>

static inline void opal_thread_yield(void) {
    sched_yield();
}
