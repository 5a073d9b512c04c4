// Ends a job that asked for ibring by name and cannot have it, with one message rather than one a rank.
#pragma once

#include "mca/job.hpp"
#include "mca/opal.hpp"

namespace ibring::mca {

/// Stands in for the module. Rank 0 reports at once and publishes its error. Open MPI calls add_procs once
/// every rank has got that far; there, a rank with another error reports it too, and all end the job.
class Refusal : public Btl {
public:
    Refusal(const Job& job, Error error);

private:
    static int add_procs(Btl* btl, std::size_t count, opal_proc_t** processes, Endpoint** endpoints,
                         opal_bitmap_t* reachable) noexcept;

    const Job& job_;
    Error error_;
};

} // namespace ibring::mca
