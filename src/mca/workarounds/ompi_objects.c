#include "mca/workarounds/ompi_objects.h"

#include <ompi_config.h>

#include <ompi/datatype/ompi_datatype.h>
#include <ompi/group/group.h>
#include <ompi/mca/osc/osc.h>
#include <ompi/mca/pml/base/pml_base_request.h>
#include <ompi/win/win.h>

// pml_base_recvreq.h, which has this structure, includes a header that Open MPI does not install.
struct receive_request {
    mca_pml_base_request_t base;
    size_t message_length;
};
extern opal_class_t mca_pml_base_recv_request_t_class;

// How osc/rdma's state of a window begins. Its header is not installed.
struct rdma_window {
    ompi_osc_base_module_t functions;
    ompi_win_t* window;
    opal_mutex_t mutex;
    int locking_mode;
    bool options[7];
    int flavor;
    size_t size;
    int displacement_unit;
    unsigned long longest_atomic_run;
};

bool ibring_ompi_objects_fit(void) {
    return ompi_group_t_class.cls_sizeof == sizeof(ompi_group_t) &&
           ompi_win_t_class.cls_sizeof == sizeof(ompi_win_t) &&
           mca_pml_base_recv_request_t_class.cls_sizeof == sizeof(struct receive_request);
}

const struct opal_proc_t* ibring_group_member(struct ompi_group_t* group, int rank) {
    return &ompi_group_peer_lookup(group, rank)->super;
}

void* ibring_window_functions(struct ompi_win_t* window) {
    return window->w_osc_module;
}

// This field holds the accumulate_ops hint. Only that decision reads it, and skips the lock for each of the
// hint's values.
void ibring_window_lock_swaps(struct ompi_win_t* window) {
    window->w_acc_ops = OMPI_WIN_ACCUMULATE_OPS_SAME_OP + 1;
}

unsigned long* ibring_window_longest_atomic_run(struct ompi_win_t* window) {
    struct rdma_window* state = (struct rdma_window*)window->w_osc_module;
    const bool fits = state->window == window && state->flavor == window->w_flavor;
    return fits ? &state->longest_atomic_run : NULL;
}

bool ibring_request_has_failed(const void* request) {
    const ompi_request_t* base = request;
    return REQUEST_COMPLETE(base) && base->req_status.MPI_ERROR != MPI_SUCCESS;
}

size_t ibring_receive_length(const void* request) {
    return ((const struct receive_request*)request)->message_length;
}

size_t ibring_receive_capacity(const void* request) {
    const mca_pml_base_request_t* base = request;
    return base->req_count * base->req_datatype->super.size;
}
