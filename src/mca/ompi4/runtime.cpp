// Open MPI 4.1 reaches its runtime through the opal_pmix table, and ends the job at the first death.
#include "mca/series.hpp"

#include <cstdlib>

extern "C" {
#include <opal/mca/pmix/pmix.h>
}

namespace ibring::mca::series {

bool put_value(const std::string& value) {
    std::string key = "btl.ibring";
    int status = OPAL_SUCCESS;
    OPAL_MODEX_SEND_STRING(status, OPAL_PMIX_GLOBAL, key.data(), value.data(),
                           static_cast<int>(value.size()));
    return status == OPAL_SUCCESS;
}

std::optional<std::string> get_value(PeerId peer) {
    const opal_process_name_t name = process_name(peer);
    opal_value_t* value = nullptr;
    if (opal_pmix.get(&name, "btl.ibring", nullptr, &value) != OPAL_SUCCESS || value == nullptr) {
        return std::nullopt;
    }
    std::optional<std::string> result;
    if (value->type == OPAL_BYTE_OBJECT) {
        result.emplace(reinterpret_cast<const char*>(value->data.bo.bytes), value->data.bo.size);
    }
    OBJ_RELEASE(value);
    return result;
}

std::size_t job_size() {
    const opal_process_name_t job{opal_proc_local_get()->proc_name.jobid, OPAL_VPID_WILDCARD};
    opal_value_t* value = nullptr;
    if (opal_pmix.get(&job, OPAL_PMIX_JOB_SIZE, nullptr, &value) != OPAL_SUCCESS || value == nullptr) {
        return 0;
    }
    const std::size_t size = value->type == OPAL_UINT32 ? value->data.uint32 : 0;
    OBJ_RELEASE(value);
    return size;
}

void abort_job() {
    opal_pmix.abort(EXIT_FAILURE, nullptr, nullptr);
}

bool survives_failures() {
    return false;
}

std::shared_ptr<void>
watch_deaths(std::function<void(PeerId)> /*died*/) { // NOLINT(performance-*): 5.0 keeps it
    return nullptr;
}

} // namespace ibring::mca::series
