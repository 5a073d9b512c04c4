#include "mca/refusal.hpp"

#include "mca/modex.hpp"
#include "mca/module.hpp"

namespace ibring::mca {

Refusal::Refusal(const Job& job, Error error) : Btl{}, job_(job), error_(std::move(error)) {
    btl_add_procs = add_procs;
    if (job.first_in_job()) {
        job.reporter.error(error_);
    }
    publish({Announcement::Kind::refusal, job.reporter.host, error_.what()});
}

int Refusal::add_procs(Btl* btl, std::size_t /*count*/, opal_proc_t** /*processes*/, Endpoint** /*endpoints*/,
                       opal_bitmap_t* /*reachable*/) noexcept {
    const auto& self = static_cast<Refusal&>(*btl);
    const auto first = announcement_of(peer_id({.jobid = process_name(self.job_.self).jobid, .vpid = 0}));
    if (!first || first->body != self.error_.what()) {
        self.job_.reporter.error(self.error_);
    }
    end_job();
}

} // namespace ibring::mca
