#include "mca/direct/pml_entries.h"

#include <ompi_config.h>

#include <ompi/communicator/communicator.h>
#include <ompi/datatype/ompi_datatype.h>
#include <ompi/mca/bml/bml.h>
#include <ompi/mca/pml/base/base.h>
#include <ompi/proc/proc.h>
#include <ompi/request/request.h>
#if OMPI_MAJOR_VERSION >= 5
#include <opal/mca/accelerator/accelerator.h>
#endif

#include <string.h>

// What ob1 keeps for each rank of a communicator, and for the communicator, in 4.1 and 5.0. Its header is not
// installed.
struct ob1_peer {
    opal_object_t object;
    ompi_proc_t* process;
    uint16_t expected;
    int16_t remote_index; ///< From 5.0 on: the communicator's there, or -1 until that is known.
    int32_t sent;
    void* early;
    opal_list_t receives;
    opal_list_t unexpected;
};

struct ob1_communicator {
    opal_object_t object;
    uint32_t receives;
    opal_mutex_t matching_lock;
    opal_list_t wild_receives;
    opal_mutex_t peers_lock;
    struct ob1_peer** peers;
    size_t size;
    size_t last_probed;
};

static mca_btl_base_module_t* transport;
static size_t longest_message;
static mca_pml_base_module_send_fn_t ob1_send;
static mca_pml_base_module_isend_fn_t ob1_isend;

#if OMPI_MAJOR_VERSION == 4
static const bool is_known_build = !OPAL_CUDA_SUPPORT; // Only a convertor could tell a GPU's memory.

static inline int index_at(const struct ob1_peer* peer, const ompi_communicator_t* comm) {
    (void)peer;
    return (int)comm->c_contextid;
}

static inline bool is_host_memory(const void* data) {
    (void)data;
    return true;
}
#else
static const bool is_known_build = OMPI_MAJOR_VERSION == 5;

static inline int index_at(const struct ob1_peer* peer, const ompi_communicator_t* comm) {
    (void)comm;
    return peer->remote_index;
}

static inline bool is_host_memory(const void* data) {
    int device = MCA_ACCELERATOR_NO_DEVICE_ID;
    uint64_t flags = 0;
    return opal_accelerator.check_addr(data, &device, &flags) == 0;
}
#endif

/// Null until ob1 has met that rank, and if it was configured for another way of matching.
static inline struct ob1_peer* peer_at(const ompi_communicator_t* comm, int rank) {
    const struct ob1_communicator* state = (const struct ob1_communicator*)comm->c_pml_comm;
    const bool fits = state->object.obj_class->cls_sizeof == sizeof *state && (size_t)rank < state->size;
    struct ob1_peer* peer = fits ? state->peers[rank] : NULL;
    return peer != NULL && peer->object.obj_class->cls_sizeof == sizeof *peer ? peer : NULL;
}

/// Null unless ob1 would choose ibring.
static inline struct mca_btl_base_endpoint_t* endpoint_at(const ompi_proc_t* process) {
    const mca_bml_base_endpoint_t* ways = process->proc_endpoints[OMPI_PROC_ENDPOINT_TAG_BML];
    const bool is_ours =
        ways != NULL && ways->btl_eager.arr_size == 1 && ways->btl_eager.bml_btls[0].btl == transport;
    return is_ours ? ways->btl_eager.bml_btls[0].btl_endpoint : NULL;
}

/// Sends what ob1 would have sent, or changes nothing.
__attribute__((always_inline)) static inline bool try_send(const void* buffer, size_t count,
                                                           const ompi_datatype_t* type, int rank, int tag,
                                                           mca_pml_base_send_mode_t mode,
                                                           const ompi_communicator_t* comm) {
    const size_t size = count * type->super.size;
    if (size > longest_message || mode != MCA_PML_BASE_SEND_STANDARD || opal_using_threads() ||
        (type->super.flags & OPAL_DATATYPE_FLAG_NO_GAPS) == 0 ||
        OMPI_COMM_CHECK_ASSERT_ALLOW_OVERTAKE(comm)) {
        return false;
    }
    struct ob1_peer* peer = peer_at(comm, rank);
    struct mca_btl_base_endpoint_t* endpoint = peer != NULL ? endpoint_at(peer->process) : NULL;
    const void* data = (const void*)((uintptr_t)buffer + (uintptr_t)type->super.true_lb);
    if (endpoint == NULL || index_at(peer, comm) == -1 || (size != 0 && !is_host_memory(data))) {
        return false;
    }
    const uint32_t sequence = (uint32_t)peer->sent + 1;
    const struct ibring_match_header header = {.type = ibring_match_type,
                                               .communicator = (uint16_t)index_at(peer, comm),
                                               .source = comm->c_my_rank,
                                               .tag = tag,
                                               .sequence = (uint16_t)sequence};
    if (!ibring_send_directly(transport, endpoint, &header, data, size)) {
        return false;
    }
    peer->sent = (int32_t)sequence;
    return true;
}

__attribute__((hot)) static int send_entry(const void* buffer, size_t count, ompi_datatype_t* type, int rank,
                                           int tag, mca_pml_base_send_mode_t mode,
                                           ompi_communicator_t* comm) {
    return try_send(buffer, count, type, rank, tag, mode, comm)
               ? OMPI_SUCCESS
               : ob1_send(buffer, count, type, rank, tag, mode, comm);
}

__attribute__((hot)) static int isend_entry(const void* buffer, size_t count, ompi_datatype_t* type, int rank,
                                            int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t* comm,
                                            ompi_request_t** request) {
    if (!try_send(buffer, count, type, rank, tag, mode, comm)) {
        return ob1_isend(buffer, count, type, rank, tag, mode, comm, request);
    }
    *request = &ompi_request_empty;
    return OMPI_SUCCESS;
}

void ibring_take_send_entries(mca_btl_base_module_t* btl, size_t longest) {
    // Whatever stands in front of ob1, to count or log its messages, has changed this name.
    const char* selected = mca_pml_base_selected_component.pmlm_version.mca_component_name;
    if (is_known_build && strcmp(selected, "ob1") == 0 &&
        ompi_communicator_t_class.cls_sizeof == sizeof(ompi_communicator_t) &&
        ompi_proc_t_class.cls_sizeof == sizeof(ompi_proc_t) &&
        mca_bml_base_endpoint_t_class.cls_sizeof == sizeof(mca_bml_base_endpoint_t)) {
        transport = btl;
        longest_message = longest;
        ob1_send = mca_pml.pml_send;
        ob1_isend = mca_pml.pml_isend;
        mca_pml.pml_send = send_entry;
        mca_pml.pml_isend = isend_entry;
    }
}

void ibring_return_send_entries(void) {
    if (mca_pml.pml_send == send_entry) {
        mca_pml.pml_send = ob1_send;
        mca_pml.pml_isend = ob1_isend;
    }
}
