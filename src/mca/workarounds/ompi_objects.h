// The few fields of Open MPI's MPI objects that the workarounds need. Their headers are valid only as C.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ompi_group_t;
struct ompi_win_t;
struct opal_proc_t;

/// Whether the running Open MPI gives these objects the sizes that this file was compiled for.
bool ibring_ompi_objects_fit(void);

const struct opal_proc_t* ibring_group_member(struct ompi_group_t* group, int rank);

/// The window's ompi_osc_base_module_t.
void* ibring_window_functions(struct ompi_win_t* window);

/// Makes MPI_Compare_and_swap take the lock that osc/rdma's other accumulate operations take.
void ibring_window_lock_swaps(struct ompi_win_t* window);

/// This window's copy of osc_rdma_network_max_amo. Only for Open MPI 4.1.1 to 4.1.4, and null if osc/rdma's
/// fields are not where those releases have them.
unsigned long* ibring_window_longest_atomic_run(struct ompi_win_t* window);

/// It has been completed with an error, as ULFM does with those that it cancels.
bool ibring_request_has_failed(const void* request);

/// Of a receive request of ob1's that has matched: the bytes that were sent, and those that fit.
size_t ibring_receive_length(const void* request);
size_t ibring_receive_capacity(const void* request);

#ifdef __cplusplus
}
#endif
