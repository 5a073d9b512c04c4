// Open MPI's entries for MPI_Send and MPI_Isend, with a shorter way for short messages. Its headers for
// communicators are valid only as C.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct mca_btl_base_module_t;
struct mca_btl_base_endpoint_t;

/// What ob1 puts before a message that needs no rendezvous. Its type is also the BTL's tag.
struct __attribute__((packed)) ibring_match_header {
    uint8_t type;
    uint8_t flags;
    uint16_t communicator;
    int32_t source;
    int32_t tag;
    uint16_t sequence;
};

enum { ibring_match_type = 0x41 };

/// Takes the entries for messages of up to `longest` bytes, to the peers that ob1 reaches by `btl` alone.
/// Does nothing unless they are ob1's own, in a release and a build whose structures are known.
void ibring_take_send_entries(struct mca_btl_base_module_t* btl, size_t longest);
void ibring_return_send_entries(void);

/// The transport's side. Either the message is on its way, or nothing has happened.
bool ibring_send_directly(struct mca_btl_base_module_t* btl, struct mca_btl_base_endpoint_t* endpoint,
                          const struct ibring_match_header* header, const void* data, size_t size);

#ifdef __cplusplus
}
#endif
