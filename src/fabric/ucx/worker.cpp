#include "fabric/ucx/worker.hpp"

#include "ibring/error.hpp"

#include <fmt/format.h>

#include <cstdlib>

namespace ibring::ucx {
namespace {

void check(ucs_status_t status, const LogCapture& captured, const char* action) {
    if (status != UCS_OK) {
        throw Error("ucx", fmt::format("UCX cannot {}: {}", action, captured.explain(status)),
                    "compare UCX_TLS, UCX_NET_DEVICES and the other UCX_ variables with what 'ucx_info -d' "
                    "lists");
    }
}

SharedTransports transports_from_environment() {
    const char* list = std::getenv("UCX_TLS");
    return SharedTransports::allowed_by(list == nullptr ? "all" : list);
}

/// Of the library that is loaded, which may be newer than the headers.
bool runs_at_least(unsigned wanted_minor) {
    unsigned major = 0;
    unsigned minor = 0;
    unsigned release = 0;
    ucp_get_version(&major, &minor, &release);
    return major > 1 || minor >= wanted_minor;
}

/// No option here is needed for right bytes or their order, so a release that lacks one goes without.
Owned<ucp_config_t, ucp_config_release> read_config(const SharedTransports& shared, LogCapture& captured) {
    ucp_config_t* raw = nullptr;
    check(ucp_config_read(nullptr, nullptr, &raw), captured, "read its configuration");
    Owned<ucp_config_t, ucp_config_release> config(raw);
    const auto prefer = [&](const char* name, const char* value) {
        captured.hide_warnings_about(name); // UCX warns of an option that none of its transports took.
        ucp_config_modify(raw, name, value);
    };

    // ibring has its own registration cache. Up to UCX 1.15 the adapters have a second one.
    prefer("RCACHE_ENABLE", "n");
    prefer("REG_METHODS", "direct");
    // UCX's rendezvous is not used, and a TCP lane kept for it would put a system call in every poll.
    // Before 1.19 the newer protocols abort without such a lane. They are the default from 1.16.
    if (!runs_at_least(16)) {
        prefer("PROTO_ENABLE", "n");
    }
    prefer("MAX_RNDV_RAILS", runs_at_least(16) && !runs_at_least(19) ? "1" : "0");
    // Shake hands when connecting. Otherwise UCX does so at some later send, and holds that back meanwhile.
    prefer("RESOLVE_REMOTE_EP_ID", "y");
    // Without this, endpoints that report a dead peer do not use shared memory.
    prefer("MM_ERROR_HANDLING", "y");
    // UCX chooses an endpoint's lanes again when the peer's request arrives, and aborts if the choice
    // differs. A peer that has died meanwhile is out of posix's reach but not of sysv's.
    if (shared.sysv) {
        prefer("POSIX_ERROR_HANDLING", "n");
    }
    if (std::getenv("UCX_KEEPALIVE_INTERVAL") == nullptr) {
        prefer("KEEPALIVE_INTERVAL", "2s");
    }
    return config;
}

} // namespace

Worker::Worker() : shared_(transports_from_environment()) {
    LogCapture captured;

    ucp_params_t wanted{};
    wanted.field_mask = UCP_PARAM_FIELD_FEATURES;
    wanted.features = UCP_FEATURE_AM | UCP_FEATURE_RMA | UCP_FEATURE_WAKEUP;
    ucp_context_h context = nullptr;
    check(ucp_init(&wanted, read_config(shared_, captured).get(), &context), captured, "start");
    context_.reset(context);

    // One thread at a time, but not always the same one.
    ucp_worker_params_t threading{};
    threading.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    threading.thread_mode = UCS_THREAD_MODE_SERIALIZED;
    ucp_worker_h worker = nullptr;
    check(ucp_worker_create(context, &threading, &worker), captured, "open its transports");
    worker_.reset(worker);
}

std::vector<std::byte> Worker::address() const {
    LogCapture captured;
    ucp_worker_attr_t attributes{};
    attributes.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS;
    check(ucp_worker_query(get(), &attributes), captured, "give its address");
    const auto* first = reinterpret_cast<const std::byte*>(attributes.address);
    std::vector<std::byte> copy(first, first + attributes.address_length);
    ucp_worker_release_address(get(), attributes.address);
    return copy;
}

int Worker::event_descriptor() const {
    LogCapture captured;
    int descriptor = -1;
    check(ucp_worker_get_efd(get(), &descriptor), captured, "report events");
    return descriptor;
}

bool Worker::drain() const {
    constexpr int most_passes = 256;
    // A handshake ends in a short chain of deferred steps, one a pass, which UCX does not count as progress.
    constexpr int idle_passes = 4;
    int idle = 0;
    for (int pass = 0; pass < most_passes && idle < idle_passes; ++pass) {
        idle = ucp_worker_progress(get()) == 0 ? idle + 1 : 0;
    }
    return idle == idle_passes;
}

void Worker::listen(unsigned id, ucp_am_recv_callback_t handler, void* argument) {
    LogCapture captured;
    ucp_am_handler_param_t parameters{};
    parameters.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                            UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
    parameters.id = id;
    parameters.flags = UCP_AM_FLAG_WHOLE_MSG;
    parameters.cb = handler;
    parameters.arg = argument;
    check(ucp_worker_set_am_recv_handler(get(), &parameters), captured, "receive active messages");
}

} // namespace ibring::ucx
