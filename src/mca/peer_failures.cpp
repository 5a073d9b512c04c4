#include "mca/peer_failures.hpp"

#include "mca/module.hpp"
#include "mca/series.hpp"

#include <utility>

namespace ibring::mca {

void PeerFailures::start_listening() {
    survivable_ = series::survives_failures();
    if (survivable_) {
        listener_ = series::watch_deaths([this](PeerId peer) {
            const std::lock_guard lock(news_mutex_);
            news_.push_back(peer);
            has_news_ = true;
        });
    }
}

void PeerFailures::found(Peer& peer, const Error& error) {
    if (!survivable_) {
        module_.outside([&] { module_.fail(error); });
    }
    module_.job.reporter.warning(error);
    declare_dead(peer.id);
}

void PeerFailures::act_on_news() {
    std::vector<PeerId> deaths;
    {
        const std::lock_guard lock(news_mutex_);
        deaths = std::exchange(news_, {});
        has_news_ = false;
    }
    for (const PeerId id : deaths) {
        if (Peer* peer = module_.engine().find_peer(id); peer != nullptr && !is_dead(*peer)) {
            declare_dead(id);
            module_.engine().abandon(*peer);
        }
    }
}

// Open MPI must know of a death before the first operation fails of it.
void PeerFailures::declare_dead(PeerId peer) {
    dead_.insert(peer);
    if (module_.error_callback != nullptr) { // At teardown, Open MPI's table of processes is gone too.
        module_.outside([&] {
            // Open MPI 6 has no record of a process that it has forgotten, and so nothing to fail.
            if (opal_proc_t* process = opal_proc_for_name(process_name(peer))) {
                tell_open_mpi(process);
            }
            if (observer_) {
                observer_(peer);
            }
        });
    }
}

void PeerFailures::tell_open_mpi(opal_proc_t* culprit) const {
    std::string text = "btl_ibring (see its message)"; // Open MPI 4.1 takes this for a format string.
    if (module_.error_callback != nullptr) {
        module_.error_callback(&module_, MCA_BTL_ERROR_FLAGS_FATAL, culprit, text.data());
    }
}

} // namespace ibring::mca
