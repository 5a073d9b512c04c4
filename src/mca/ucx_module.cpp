#include "fabric/ucx/fabric.hpp"
#include "mca/fabric_module.hpp"
#include "mca/selection.hpp"

ibring::mca::Module* ibring_make_ucx_module(const ibring::mca::Job& job) {
    using ibring::ucx::UcxFabric;
    return new ibring::mca::FabricModule<UcxFabric>(
        job, std::make_unique<UcxFabric>(job.settings, job.log, job.self), "fabric=ucx");
}
