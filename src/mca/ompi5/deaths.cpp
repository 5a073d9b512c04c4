// Under ULFM the runtime announces a death long before a link to the dead process times out.
#include "mca/series.hpp"

extern "C" {
#include <opal/mca/pmix/pmix-internal.h>
}

#include <mutex>
#include <utility>

namespace ibring::mca::series {
namespace {

std::mutex listener_mutex;
const std::function<void(PeerId)>* listener = nullptr;

void on_event(std::size_t /*handler*/, pmix_status_t /*code*/, const pmix_proc_t* /*source*/,
              pmix_info_t* info, std::size_t info_count, pmix_info_t* /*results*/,
              std::size_t /*result_count*/, pmix_event_notification_cbfunc_fn_t pass_on,
              void* chain) noexcept {
    for (const pmix_info_t& item : std::span(info, info_count)) {
        opal_process_name_t name{};
        if (std::string_view(item.key) == PMIX_EVENT_AFFECTED_PROC && item.value.type == PMIX_PROC &&
            opal_pmix_convert_nspace(&name.jobid, item.value.data.proc->nspace) == OPAL_SUCCESS) {
            name.vpid = item.value.data.proc->rank;
            const std::lock_guard lock(listener_mutex);
            if (listener != nullptr) {
                (*listener)(peer_id(name));
            }
        }
    }
    pass_on(PMIX_EVENT_NO_ACTION_TAKEN, nullptr, 0, nullptr, nullptr, chain);
}

class DeathWatch {
public:
    explicit DeathWatch(std::function<void(PeerId)> died) : died_(std::move(died)) {
        listen(&died_);
        // A handler for a single code runs before Open MPI's own, which ends the chain.
        for (pmix_status_t code :
             {PMIX_ERR_PROC_ABORTED, PMIX_ERR_PROC_ABORTED_BY_SIG, PMIX_ERR_PROC_TERM_WO_SYNC}) {
            const pmix_status_t handler =
                PMIx_Register_event_handler(&code, 1, nullptr, 0, on_event, nullptr, nullptr);
            if (handler >= 0) {
                handlers_.push_back(static_cast<std::size_t>(handler));
            }
        }
    }

    ~DeathWatch() {
        for (const std::size_t handler : handlers_) {
            PMIx_Deregister_event_handler(handler, nullptr, nullptr);
        }
        listen(nullptr);
    }

    DeathWatch(const DeathWatch&) = delete;
    DeathWatch& operator=(const DeathWatch&) = delete;

private:
    static void listen(const std::function<void(PeerId)>* died) {
        const std::lock_guard lock(listener_mutex);
        listener = died;
    }

    std::function<void(PeerId)> died_;
    std::vector<std::size_t> handlers_;
};

} // namespace

bool survives_failures() {
    int index = 0;
    const bool* enabled = nullptr;
    return mca_base_var_find_by_name("mpi_ft_enable", &index) == OPAL_SUCCESS &&
           mca_base_var_get_value(index, static_cast<void*>(&enabled), nullptr, nullptr) == OPAL_SUCCESS &&
           *enabled;
}

std::shared_ptr<void> watch_deaths(std::function<void(PeerId)> died) {
    return std::make_shared<DeathWatch>(std::move(died));
}

} // namespace ibring::mca::series
