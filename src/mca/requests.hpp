// An operation of Open MPI's joined to the transport's description of it.
#pragma once

#include "mca/opal.hpp"
#include "protocol/host.hpp"

#include <array>
#include <vector>

namespace ibring::mca {

class Module;

// An endpoint is a Peer and a registration handle is a Region: Open MPI never looks inside either.
inline Peer& peer_of(Endpoint* endpoint) {
    return *reinterpret_cast<Peer*>(endpoint);
}
inline Endpoint* endpoint_of(Peer* peer) {
    return reinterpret_cast<Endpoint*>(peer);
}

/// A message. Its memory is not pinned: the transport copies it at the moment when it leaves.
struct Descriptor : mca_btl_base_descriptor_t, Message {
    /// The first lies in `storage`; the second, if there is one, in the user's buffer.
    std::array<mca_btl_base_segment_t, 2> segments{};
    std::vector<std::byte> storage;
    Module* module = nullptr;
    Endpoint* endpoint = nullptr;
};

/// Whom to tell when a get, put or atomic is over.
struct RdmaCallback {
    Module* module = nullptr;
    Endpoint* endpoint = nullptr;
    void* local = nullptr;
    OpalHandle* local_handle = nullptr;
    mca_btl_base_rdma_completion_fn_t function = nullptr;
    void* context = nullptr;
    void* data = nullptr;
};

struct TransferRequest : Transfer {
    RdmaCallback callback;
};

struct AtomicRequest : Atomic {
    RdmaCallback callback;
};

} // namespace ibring::mca
