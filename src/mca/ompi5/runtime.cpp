// Open MPI 5.0 calls PMIx directly.
#include "mca/series.hpp"

extern "C" {
#include <opal/mca/pmix/pmix-internal.h>
}

#include <cstdlib>

namespace ibring::mca::series {
namespace {

constexpr const char* key = "btl.ibring";

} // namespace

bool put_value(const std::string& value) {
    pmix_value_t wrapped{};
    wrapped.type = PMIX_BYTE_OBJECT;
    wrapped.data.bo = {.bytes = const_cast<char*>(value.data()), .size = value.size()};
    return PMIx_Put(PMIX_GLOBAL, key, &wrapped) == PMIX_SUCCESS;
}

std::optional<std::string> get_value(PeerId peer) {
    pmix_proc_t process{};
    process.rank = process_name(peer).vpid;
    pmix_value_t* value = nullptr;
    // PMIx would take the empty name of an unknown job for this job's.
    if (opal_pmix_convert_jobid(process.nspace, process_name(peer).jobid) != OPAL_SUCCESS ||
        PMIx_Get(&process, key, nullptr, 0, &value) != PMIX_SUCCESS || value == nullptr) {
        return std::nullopt;
    }
    std::optional<std::string> result;
    if (value->type == PMIX_BYTE_OBJECT) {
        result.emplace(value->data.bo.bytes, value->data.bo.size);
    }
    PMIX_VALUE_RELEASE(value);
    return result;
}

void abort_job() {
    PMIx_Abort(EXIT_FAILURE, "ibring ended the job", nullptr, 0);
}

} // namespace ibring::mca::series
