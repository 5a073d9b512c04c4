// Open MPI's accelerator framework, which stands for CUDA, ROCm and the like.
#pragma once

#include "ibring/error.hpp"
#include "mca/opal.hpp"

#include <fmt/format.h>

extern "C" {
#include <opal/mca/accelerator/accelerator.h>
}

namespace ibring::mca {

inline bool on_gpu(const void* address) {
    int device = MCA_ACCELERATOR_NO_DEVICE_ID;
    std::uint64_t flags = 0;
    return opal_accelerator.check_addr(address, &device, &flags) > 0;
}

/// Returns when the bytes are in place. Throws Error.
inline void gpu_copy(void* to, const void* from, std::size_t length, opal_accelerator_transfer_type_t way) {
    if (opal_accelerator.mem_copy(MCA_ACCELERATOR_NO_DEVICE_ID, MCA_ACCELERATOR_NO_DEVICE_ID, to, from,
                                  length, way) != OPAL_SUCCESS) {
        throw Error("",
                    fmt::format("{} bytes could not be copied {} the GPU", length,
                                way == MCA_ACCELERATOR_TRANSFER_HTOD ? "to" : "from"),
                    "check that the buffer is still allocated, and that every thread which calls MPI has "
                    "selected the GPU");
    }
}

} // namespace ibring::mca
