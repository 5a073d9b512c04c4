// The buffers in which Open MPI composes messages.
#pragma once

#include "mca/module.hpp"

namespace ibring::mca {

/// Fills in btl_alloc, btl_free and btl_prepare_src.
void install_descriptors(Btl& btl);

/// Whether the CPU can read a send's bytes as one run. If not, the convertor packs them.
inline bool lies_in_place(const opal_convertor_t* convertor) {
#ifdef CONVERTOR_ACCELERATOR // Until 5.0, GPU memory counted as needing buffers.
    if ((convertor->flags & CONVERTOR_ACCELERATOR) != 0) {
        return false;
    }
#endif
    return opal_convertor_need_buffers(convertor) == 0;
}

/// The next `length` bytes of a convertor whose bytes lie in place.
inline Bytes in_place(const opal_convertor_t* convertor, std::size_t length) {
    void* data = nullptr;
    opal_convertor_get_current_pointer(convertor, &data);
    return {static_cast<const std::byte*>(data), length};
}

/// Makes the descriptor the transport's Message.
inline void address(Descriptor& descriptor, Endpoint* endpoint, mca_btl_base_tag_t tag) {
    descriptor.endpoint = endpoint;
    descriptor.tag = tag;
    for (std::size_t i = 0; i < descriptor.parts.size(); ++i) {
        const mca_btl_base_segment_t& segment = descriptor.segments[i];
        descriptor.parts[i] = {static_cast<const std::byte*>(segment.seg_addr.pval), segment.seg_len};
    }
}

/// The message is over: calls back if `call_back`, and recycles the descriptor if it is ours. The caller
/// holds the lock.
inline void finish(Descriptor& descriptor, bool call_back, int status) {
    Module& module = *descriptor.module;
    // A callback that owns the descriptor may free it or send it again.
    const bool ours = (descriptor.des_flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP) != 0;
    if (call_back && descriptor.des_cbfunc != nullptr) {
        module.outside([&] { descriptor.des_cbfunc(&module, descriptor.endpoint, &descriptor, status); });
    }
    if (ours) {
        module.descriptors.give_back(descriptor);
    }
}

} // namespace ibring::mca
