// Makes up for defects of the Open MPI that has loaded the plugin. Each workaround has a file of its own in
// this folder, which names the releases that need it. docs/open-mpi.md lists them.
#pragma once

#include <memory>

namespace ibring::mca {

class Module;

/// Lets the survivors of a death finalize. Every rank must call it, also one that goes on without ibring.
void skip_finalize_fence_under_ulfm();

/// Keeps the end of a message from ob1, if ob1 has given its send up.
void hush_cancelled_sends(Module& module);

/// Lets a later session start, if the result lives when Open MPI leaves PMIx.
[[nodiscard]] std::shared_ptr<void> keep_pmix_socket_open();

/// Wraps the module's btl_get, so that a truncated message stays inside its receive buffer.
void guard_short_receives(Module& module);

/// Repairs each window that osc/rdma creates while the result lives.
[[nodiscard]] std::shared_ptr<void> repair_windows(Module& module);

} // namespace ibring::mca
