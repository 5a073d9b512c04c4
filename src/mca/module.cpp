#include "mca/module.hpp"

#include "btl_interface.hpp"
#include "mca/descriptors.hpp"
#include "mca/messages.hpp"
#include "mca/modex.hpp"
#include "mca/rdma/entries.hpp"
#include "mca/series.hpp"

#include <fmt/format.h>
#define OMPI_SKIP_MPICXX 1
#include <mpi.h>

#include <cstdlib>
#include <limits>
#include <random>
#include <thread>

namespace ibring::mca {
namespace {

constexpr std::size_t unlimited = std::numeric_limits<std::size_t>::max();

constexpr std::chrono::seconds time_to_refuse(10);

void set_limits(Btl& btl, const Settings& settings) {
    btl.btl_eager_limit = settings.eager_limit;
    // Scattered data is packed and unpacked a fragment at a time, and shorter ones overlap better.
    btl.btl_max_send_size = std::min(settings.eager_limit, 28 * kib);
    btl.btl_rndv_eager_limit = btl.btl_max_send_size;

    // When the sender's buffer is not registered, ob1 copies a message up to this size and puts a longer one.
    btl.btl_min_rdma_pipeline_size =
        settings.rendezvous == RendezvousMode::write ? settings.burst_limit : unlimited;
    btl.btl_rdma_pipeline_frag_size = settings.chunk_size;
    btl.btl_get_limit = unlimited;
    btl.btl_put_limit = unlimited;

    // Only the order of these matters: behind shared memory, which osc/rdma should prefer within a host.
    btl.btl_latency = 4;
    btl.btl_bandwidth = 8000;
    btl.btl_exclusivity = static_cast<std::uint32_t>(settings.exclusivity);
}

Error out_of_reach(const std::string& peer, const std::string& its_trouble, const std::string& own_trouble) {
    std::string cause =
        fmt::format("none of this rank's ports can reach {}, so ibring is not used for it", peer);
    if (its_trouble.empty() && own_trouble.empty()) {
        return {"", cause,
                "compare the link layers, subnets and partitions that ibring-info shows on the two hosts"};
    }
    cause += its_trouble.empty() ? "" : fmt::format("; that rank reports \"{}\"", its_trouble);
    cause += own_trouble.empty() ? "" : fmt::format("; this rank reports \"{}\"", own_trouble);
    return {"", cause, "run ibring-info on the two hosts, and repair what it finds"};
}

std::uint64_t random_seed() {
    std::random_device random;
    return std::uint64_t{random()} << 32U | random();
}

/// MPI_Finalize waits for every rank of the job before it ends the BTLs, unless it is told not to. The end of
/// a session does not.
bool job_is_finalizing() {
    int finalized = 0;
    PMPI_Finalized(&finalized);
    const bool* skips_fence = nullptr;
    const int variable = mca_base_var_find("ompi", nullptr, nullptr, "async_mpi_finalize");
    return finalized != 0 &&
           mca_base_var_get_value(variable, &skips_fence, nullptr, nullptr) == OPAL_SUCCESS && !*skips_fence;
}

int register_error(Btl* btl, mca_btl_base_module_error_cb_fn_t callback) noexcept {
    Module::of(btl).error_callback = callback;
    return OPAL_SUCCESS;
}

/// A peer costs a few words, and may still send to us: it stays until the engine goes.
int del_procs(Btl* /*btl*/, std::size_t /*count*/, opal_proc_t** /*processes*/,
              Endpoint** /*endpoints*/) noexcept {
    return OPAL_SUCCESS;
}

void dump(Btl* btl, Endpoint* /*endpoint*/, int /*verbose*/) noexcept {
    Module& module = Module::of(btl);
    module.guarded([&] {
        const auto lock = module.lock();
        module.job.reporter.stats(module.setup, module.job.counters);
    });
}

} // namespace

Module::Module(const Job& this_job, std::unique_ptr<AnyFabric> fabric, std::string_view fabric_setup)
    : Btl{}, job(this_job), gate(job.threaded ? job.threaded : opal_uses_threads), fabric_(std::move(fabric)),
      memory_(fabric_->registrar(), fabric_->capabilities().pins_pages, job),
      engine_({.fabric = *fabric_,
               .memory = memory_,
               .host = *this,
               .receiver = {deliver_message, this},
               .settings = job.settings,
               .counters = job.counters,
               .log = job.log,
               .self = job.self,
               .seed = random_seed()}) {
    set_limits(*this, job.settings);
    // In place: an eager message that has to wait stays in the user's buffer, and is still copied only once.
    btl_flags = MCA_BTL_FLAGS_SEND | MCA_BTL_FLAGS_SEND_INPLACE | MCA_BTL_FLAGS_RDMA |
                MCA_BTL_FLAGS_ATOMIC_OPS | MCA_BTL_FLAGS_ATOMIC_FOPS | series::extra_btl_flags;
    btl_add_procs = add_procs;
    btl_del_procs = del_procs;
    btl_register_error = register_error;
    btl_dump = dump;
    btl_mpool = &user_memory_;
    install_descriptors(*this);
    install_registration(*this);
    install_transfers(*this);
    install_atomics(*this);
    install_messages(*this);
    set_handle_size(engine_.handle_size());
    // A put that goes inline needs no pinned source, so osc/rdma need not copy it to one.
    btl_put_local_registration_threshold = fabric_->capabilities().max_inline;
    setup =
        fmt::format("{} cache={} pinned_limit={}", fabric_setup, to_string(memory_.mode()), memory_.limit());
    failures.start_listening();
    if (job.settings.progress_thread) {
        thread_.emplace(engine_, gate, *fabric_, memory_, job.counters,
                        &status_.emplace(job, engine_, *fabric_));
    }
}

void Module::leave() {
    thread_.reset();
    const auto locked = lock();
    error_callback = nullptr; // The PML is gone.
    engine_.begin_leaving(job_is_finalizing());
    while (!engine_.has_left()) {
        if (engine_.progress() == 0) {
            if (status_) {
                status_->answer_alone();
            }
            std::this_thread::yield();
        }
    }
    status_.reset();
}

void Module::set_handle_size(std::size_t size) {
    // osc/rdma lays its lock words out behind handles, and a device refuses an atomic that is not aligned.
    assert(size % sizeof(std::uint64_t) == 0);
    static_assert(sizeof(Handle) <= MCA_BTL_REG_HANDLE_MAX_SIZE);
    if (size + longest_ob1_header > btl_eager_limit) {
        throw Error(
            "",
            fmt::format("btl_ibring_eager_limit ({}) has no room for this fabric's keys", btl_eager_limit),
            fmt::format("raise it to {}", size + longest_ob1_header));
    }
    btl_registration_handle_size = size;
}

int Module::add_procs(Btl* btl, std::size_t count, opal_proc_t** processes, Endpoint** endpoints,
                      opal_bitmap_t* reachable) noexcept {
    return of(btl).guarded([&] {
        for (std::size_t i = 0; i < count; ++i) {
            endpoints[i] = of(btl).reach(*processes[i]);
            if (endpoints[i] != nullptr && reachable != nullptr) {
                opal_bitmap_set_bit(reachable, static_cast<int>(i));
            }
        }
        return OPAL_SUCCESS;
    });
}

Endpoint* Module::reach(const opal_proc_t& process) {
    const PeerId id = peer_id(process.proc_name);
    const Announcement announcement = announcement_of(id).value_or(Announcement{});
    if (announcement.kind == Announcement::Kind::refusal) {
        // That rank is about to explain itself and end the job. To fail first would cut it short.
        std::this_thread::sleep_for(time_to_refuse);
        throw Error("", fmt::format("{} cannot start ibring ({})", describe(id), announcement.body),
                    "repair that rank's host or parameters");
    }
    const auto warn_once = [&](const Error& error) {
        if (!incompatible_peer_reported_.test_and_set()) {
            job.reporter.warning(error);
        }
    };
    if (announcement.kind != Announcement::Kind::card) {
        if (job.named && !announcement.port_trouble.empty()) {
            warn_once(out_of_reach(describe(id), announcement.port_trouble, {}));
        }
        return nullptr;
    }
    try {
        const auto locked = lock();
        Peer* peer = engine_.add_peer(id, announcement.card());
        if (peer == nullptr && job.named) {
            warn_once(out_of_reach(describe(id), announcement.port_trouble, job.port_trouble));
        }
        return endpoint_of(peer);
    } catch (const Error& error) {
        if (job.named) {
            throw;
        }
        warn_once(error);
        return nullptr;
    }
}

std::optional<std::vector<std::byte>> Module::card_of(PeerId peer) {
    const auto announcement = announcement_of(peer);
    if (!announcement || announcement->kind != Announcement::Kind::card) {
        return std::nullopt;
    }
    return std::vector(announcement->card().begin(), announcement->card().end());
}

std::string Module::describe(PeerId peer) {
    const opal_process_name_t name = process_name(peer);
    const auto announcement = announcement_of(peer);
    return fmt::format("rank {}{} on {}", name.vpid,
                       name.jobid == process_name(job.self).jobid ? ""
                                                                  : fmt::format(" of job {}", name.jobid),
                       announcement ? announcement->host : "an unknown host");
}

void Module::fail(const std::exception& exception) noexcept {
    job.reporter.error(as_error(exception));
    job.reporter.stats(setup, job.counters);
    failures.tell_open_mpi(nullptr);
    end_job();
}

void end_job() noexcept {
    series::abort_job();
    std::_Exit(EXIT_FAILURE);
}

} // namespace ibring::mca
