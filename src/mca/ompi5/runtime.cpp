// Open MPI 5.0 calls PMIx directly.
//
// A process publishes again each time that sessions restart MPI, but other hosts keep the first value that
// they saw under a key, even when asked to refresh it. So each publication has a key of its own. The plugin
// is unloaded in between, and counts them by asking PMIx.
#include "mca/series.hpp"

#include <cstdlib>

extern "C" {
#include <opal/mca/pmix/pmix-internal.h>
}

namespace ibring::mca::series {
namespace {

enum class Search { this_host, everywhere };

std::string key(unsigned publication) {
    return "btl.ibring." + std::to_string(publication);
}

std::optional<std::string> fetch(const pmix_proc_t& process, unsigned publication, Search search) {
    const bool yes = true;
    pmix_info_t immediate{};
    PMIx_Info_load(&immediate, PMIX_IMMEDIATE, &yes, PMIX_BOOL);
    const bool nearby = search == Search::this_host;
    pmix_value_t* value = nullptr;
    if (PMIx_Get(&process, key(publication).c_str(), nearby ? &immediate : nullptr, nearby ? 1 : 0, &value) !=
            PMIX_SUCCESS ||
        value == nullptr) {
        return std::nullopt;
    }
    std::optional<std::string> result;
    if (value->type == PMIX_BYTE_OBJECT) {
        result.emplace(value->data.bo.bytes, value->data.bo.size);
    }
    PMIX_VALUE_RELEASE(value);
    return result;
}

unsigned publications(const pmix_proc_t& process) {
    unsigned count = 0;
    while (fetch(process, count, Search::this_host)) {
        ++count;
    }
    return count;
}

/// Spares the usual job the counting. Open MPI raises the epoch whenever it finalizes.
bool never_restarted() {
    return opal_class_init_epoch == 1;
}

} // namespace

bool put_value(const std::string& value) {
    pmix_value_t wrapped{};
    wrapped.type = PMIX_BYTE_OBJECT;
    wrapped.data.bo = {.bytes = const_cast<char*>(value.data()), .size = value.size()};
    const unsigned next = never_restarted() ? 0 : publications(opal_process_info.myprocid);
    return PMIx_Put(PMIX_GLOBAL, key(next).c_str(), &wrapped) == PMIX_SUCCESS;
}

std::optional<std::string> get_value(PeerId peer) {
    const opal_process_name_t name = process_name(peer);
    pmix_proc_t process{};
    process.rank = name.vpid;
    // PMIx would take the empty name of an unknown job for this job's.
    if (opal_pmix_convert_jobid(process.nspace, name.jobid) != OPAL_SUCCESS) {
        return std::nullopt;
    }
    if (name.jobid == opal_process_info.my_name.jobid) { // A job's ranks restart together.
        return fetch(process, never_restarted() ? 0 : publications(opal_process_info.myprocid) - 1,
                     Search::everywhere);
    }
    // The first fetch brings everything that the process has published to this host.
    return fetch(process, 0, Search::everywhere)
               ? fetch(process, publications(process) - 1, Search::this_host)
               : std::nullopt;
}

std::size_t job_size() {
    return opal_process_info.num_procs;
}

void abort_job() {
    PMIx_Abort(EXIT_FAILURE, "ibring ended the job", nullptr, 0);
}

} // namespace ibring::mca::series
