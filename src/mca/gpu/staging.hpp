// Long messages, gets and puts in GPU memory, on Open MPI 5.0 and later. They pass through host memory, so
// the transport never sees a GPU address. Short and non-contiguous messages need none of this: the convertor
// packs them.
#pragma once

#include <memory>

namespace ibring::mca {

class Module;

/// Wraps the module's registration, get and put while the result lives. A rank without a GPU needs it too,
/// to receive from one that has.
[[nodiscard]] std::shared_ptr<void> stage_gpu_memory(Module& module);

} // namespace ibring::mca
