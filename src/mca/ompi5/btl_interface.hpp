// The BTL interface of Open MPI 5.0, where it differs from 4.1's.
#pragma once

#include "mca/opal.hpp"

#define IBRING_BTL_INTERFACE MCA_BTL_BASE_VERSION_3_3_0
#define IBRING_MPOOL_INTERFACE MCA_MPOOL_BASE_VERSION_3_1_0

namespace ibring::mca::series {

/// A put that has completed is in the target's memory. osc/rdma insists on being told so.
inline constexpr std::uint32_t extra_btl_flags = MCA_BTL_FLAGS_RDMA_REMOTE_COMPLETION;

inline void call_receiver(const mca_btl_active_message_callback_t& receiver, Btl* btl, Endpoint* from,
                          mca_btl_base_tag_t tag, mca_btl_base_segment_t& segment) {
    const mca_btl_base_receive_descriptor_t descriptor{.endpoint = from,
                                                       .des_segments = &segment,
                                                       .des_segment_count = 1,
                                                       .tag = tag,
                                                       .cbdata = receiver.cbdata};
    receiver.cbfunc(btl, &descriptor);
}

} // namespace ibring::mca::series
