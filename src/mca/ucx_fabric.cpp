// All of ibring_ucx.so, beside the fabric itself.
#include "mca/ucx_fabric.hpp"
#include "fabric/ucx/fabric.hpp"

ibring::AnyFabric* ibring_make_ucx_fabric(const ibring::Settings& settings, const ibring::Log& log,
                                          ibring::PeerId self) {
    return ibring::make_fabric<ibring::ucx::UcxFabric>(settings, log, self).release();
}
