// Open MPI 5.0's installed headers include this one, but do not install it. ibring only locks and
// unlocks Open MPI's mutexes, so the other functions need only be declared.
#pragma once

#include <pthread.h>
#include <stdbool.h>

typedef pthread_mutex_t opal_thread_internal_mutex_t;
typedef pthread_cond_t opal_thread_internal_cond_t;

static inline void opal_thread_internal_mutex_lock(pthread_mutex_t* mutex) {
    pthread_mutex_lock(mutex);
}

static inline void opal_thread_internal_mutex_unlock(pthread_mutex_t* mutex) {
    pthread_mutex_unlock(mutex);
}

int opal_thread_internal_mutex_init(pthread_mutex_t* mutex, bool recursive);
void opal_thread_internal_mutex_destroy(pthread_mutex_t* mutex);
int opal_thread_internal_mutex_trylock(pthread_mutex_t* mutex);
int opal_thread_internal_cond_init(pthread_cond_t* condition);
void opal_thread_internal_cond_destroy(pthread_cond_t* condition);
void opal_thread_internal_cond_signal(pthread_cond_t* condition);
