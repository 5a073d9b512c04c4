/* The sends and receives that the program has begun and that have not ended. A BTL never sees a receive, so
 * this reads ob1's requests, from the lists that Open MPI keeps for debuggers. Those headers are C only. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ibring_pending_request {
    bool is_send;
    bool has_peer; /* False for MPI_ANY_SOURCE. */
    uint32_t job;
    uint32_t rank; /* In the peer's MPI_COMM_WORLD. */
    int tag;       /* Negative within a collective, and -1 for MPI_ANY_TAG. */
    uint64_t name; /* Tells this request from earlier ones in the same memory. */
};

/* Fills in at most `most`, and returns how many. Call it on a thread that is inside MPI. A blocking send
 * keeps its request on the stack, and is not found. */
size_t ibring_pending_requests(struct ibring_pending_request* found, size_t most);

#ifdef __cplusplus
}
#endif
