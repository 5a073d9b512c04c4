// Open MPI 5.0: an MPI_Session_init that restarts MPI can wait for ever.
//
// A rank leaves PMIx when its MPI ends, and joins again for the next session. When the server sees the old
// socket close, it takes the rank out of any fence that the host's quicker ranks have already begun. If it
// has not yet noted that the rank finalized, it takes it out of all later fences too. No moment is safe for
// that close, so the old socket stays open, and unused, until the process ends.
//
// This series leaves PMIx before it ends its BTLs.
#include "mca/workarounds/workarounds.hpp"
#include "memory/watch/imports.hpp"

#include <fcntl.h>

#include <array>

namespace ibring::mca {
namespace {

/// Stands in for shutdown(2). PMIx closes its own descriptor next.
int keep_open(int socket, int /*how*/) {
    return fcntl(socket, F_DUPFD_CLOEXEC, 0) < 0 ? -1 : 0;
}

class OpenSocket {
public:
    OpenSocket() { redirect(real_, stand_in_); }
    ~OpenSocket() { redirect(stand_in_, real_); }
    OpenSocket(const OpenSocket&) = delete;
    OpenSocket& operator=(const OpenSocket&) = delete;

private:
    void redirect(void* from, void* to) const {
        redirect_imports(std::array{Redirection{"shutdown", from, to}}, in_pmix_);
    }

    void* real_ = imported_function("shutdown");
    void* stand_in_ = reinterpret_cast<void*>(&keep_open);
    const void* in_pmix_ = imported_function("PMIx_Finalize");
};

} // namespace

std::shared_ptr<void> keep_pmix_socket_open() {
    return std::make_shared<OpenSocket>();
}

} // namespace ibring::mca
