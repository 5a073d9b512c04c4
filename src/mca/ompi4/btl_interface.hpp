// The BTL interface of Open MPI 4.1, where it differs from 5.0's.
#pragma once

#include "mca/opal.hpp"

#define IBRING_BTL_INTERFACE MCA_BTL_BASE_VERSION_3_1_0
#define IBRING_MPOOL_INTERFACE MCA_MPOOL_BASE_VERSION_3_0_0

namespace ibring::mca::series {

inline constexpr std::uint32_t extra_btl_flags = 0;

inline void call_receiver(const mca_btl_active_message_callback_t& receiver, Btl* btl, Endpoint* /*from*/,
                          mca_btl_base_tag_t tag, mca_btl_base_segment_t& segment) {
    mca_btl_base_descriptor_t descriptor; // Receivers read only these two fields.
    descriptor.des_segments = &segment;
    descriptor.des_segment_count = 1;
    receiver.cbfunc(btl, tag, &descriptor, receiver.cbdata);
}

} // namespace ibring::mca::series
