#include "mca/status/pending_requests.h"

#include <ompi_config.h>

#include <ompi/mca/pml/base/pml_base_request.h>
#include <ompi/proc/proc.h>

#include <malloc.h>
#include <string.h>

struct search {
    struct ibring_pending_request* found;
    size_t count;
    size_t most;
    ompi_proc_t** processes;
    size_t process_count;
};

static void add_if_pending(struct search* search, const mca_pml_base_request_t* request, bool is_send) {
    if (request->req_ompi.req_state != OMPI_REQUEST_ACTIVE || REQUEST_COMPLETE(&request->req_ompi) ||
        request->req_pml_complete || search->count == search->most) {
        return;
    }
    struct ibring_pending_request* out = &search->found[search->count++];
    *out = (struct ibring_pending_request){.is_send = is_send,
                                           .tag = request->req_tag,
                                           .name = (uintptr_t)request ^ (request->req_sequence << 32)};
    /* Another thread may be filling the request in, so its pointer is compared and never followed. */
    for (size_t index = 0; request->req_peer >= 0 && index < search->process_count; ++index) {
        if (search->processes[index] == request->req_proc) {
            out->has_peer = true;
            out->job = search->processes[index]->super.proc_name.jobid;
            out->rank = search->processes[index]->super.proc_name.vpid;
        }
    }
}

static uintptr_t aligned(uintptr_t value, size_t unit) {
    return (value + unit - 1) / unit * unit;
}

static void search_list(struct search* search, opal_free_list_t* list, bool is_send) {
    const opal_class_t* kind = list->fl_frag_class;
    if (kind == NULL || strstr(kind->cls_name, "pml_ob1") == NULL) {
        return;
    }
    const size_t stride = aligned(list->fl_frag_size, list->fl_frag_alignment);
    OPAL_THREAD_LOCK(&list->fl_lock);
    opal_free_list_item_t* chunk = NULL;
    OPAL_LIST_FOREACH(chunk, &list->fl_allocations, opal_free_list_item_t) {
        const uintptr_t end = (uintptr_t)chunk + malloc_usable_size(chunk);
        for (uintptr_t item = aligned((uintptr_t)(chunk + 1), list->fl_frag_alignment);
             item + stride <= end && ((const opal_object_t*)item)->obj_class == kind; item += stride) {
            add_if_pending(search, (const mca_pml_base_request_t*)item, is_send);
        }
    }
    OPAL_THREAD_UNLOCK(&list->fl_lock);
}

size_t ibring_pending_requests(struct ibring_pending_request* found, size_t most) {
    if (mca_pml_base_request_t_class.cls_sizeof != sizeof(mca_pml_base_request_t) ||
        opal_free_list_t_class.cls_sizeof != sizeof(opal_free_list_t)) {
        return 0;
    }
    struct search search = {.found = found, .most = most};
    /* ompi_proc_all sizes its array before it takes its lock, and overruns it if another thread adds a
     * process. The other call is safe, but leaves out other jobs, and retains nothing. */
    const bool all_jobs = !opal_using_threads();
    search.processes =
        all_jobs ? ompi_proc_all(&search.process_count) : ompi_proc_get_allocated(&search.process_count);
    if (search.processes == NULL) {
        return 0;
    }
    search_list(&search, &mca_pml_base_recv_requests, false);
    search_list(&search, &mca_pml_base_send_requests, true);
    for (size_t index = 0; all_jobs && index < search.process_count; ++index) {
        OBJ_RELEASE(search.processes[index]);
    }
    free((void*)search.processes);
    return search.count;
}
