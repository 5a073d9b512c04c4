#include "fabric/ucx/worker.hpp"

#include "ibring/error.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <set>
#include <sstream>

namespace ibring::ucx {
namespace {

struct Option {
    const char* name;
    const char* value;
};

constexpr auto required_options = std::to_array<Option>({
    // ibring has its own registration cache, which needs no hooks. The second line is for UCX 1.13.
    {"RCACHE_ENABLE", "n"},
    {"REG_METHODS", "direct"},
    // Order: one lane for messages and one for each key, whatever the size, and a fence that never blocks.
    {"PROTO_ENABLE", "n"},
    {"MAX_EAGER_RAILS", "1"},
    {"MAX_RMA_RAILS", "1"},
    {"FENCE_MODE", "weak"},
    // UCX's rendezvous is not used, and a TCP lane kept for it would put a system call in every poll.
    {"MAX_RNDV_RAILS", "0"},
    // Shake hands when connecting. Otherwise UCX does so at some later send, and holds that back meanwhile.
    {"RESOLVE_REMOTE_EP_ID", "y"},
    // Without this, endpoints that report a dead peer do not use shared memory.
    {"MM_ERROR_HANDLING", "y"},
});

void check(ucs_status_t status, const Complaints& complaints, const char* action) {
    if (status != UCS_OK) {
        throw Error("ucx", fmt::format("UCX cannot {}: {}", action, complaints.explain(status)),
                    "compare UCX_TLS, UCX_NET_DEVICES and the other UCX_ variables with what 'ucx_info -d' "
                    "lists");
    }
}

Owned<ucp_config_t, ucp_config_release> read_config(bool posix_lanes, const Complaints& complaints) {
    ucp_config_t* raw = nullptr;
    check(ucp_config_read(nullptr, nullptr, &raw), complaints, "read its configuration");
    Owned<ucp_config_t, ucp_config_release> config(raw);
    for (const Option& option : required_options) {
        check(ucp_config_modify(raw, option.name, option.value), complaints, "be configured");
    }
    if (!posix_lanes) {
        check(ucp_config_modify(raw, "POSIX_ERROR_HANDLING", "n"), complaints, "be configured");
    }
    if (std::getenv("UCX_KEEPALIVE_INTERVAL") == nullptr) {
        check(ucp_config_modify(raw, "KEEPALIVE_INTERVAL", "2s"), complaints, "be configured");
    }
    return config;
}

std::string describe(ucp_context_h context) {
    char* text = nullptr;
    std::size_t length = 0;
    std::FILE* stream = ::open_memstream(&text, &length);
    if (stream == nullptr) {
        throw std::bad_alloc();
    }
    ucp_context_print_info(context, stream);
    std::fclose(stream);
    const Owned<char, std::free> owner(text);
    return {text, length};
}

} // namespace

Worker::Worker() {
    const Complaints complaints;

    // UCX chooses an endpoint's lanes again when the peer's request arrives, and aborts if the choice
    // differs. A peer that has died meanwhile is out of "posix"'s reach but not of "sysv"'s or an adapter's,
    // so posix carries links only when it is alone.
    open_context(false, complaints);
    if (offers("posix") && !offers("sysv") && adapters_ == 0) {
        open_context(true, complaints);
    }

    ucp_worker_params_t threading{};
    threading.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    threading.thread_mode = UCS_THREAD_MODE_SERIALIZED;
    ucp_worker_h worker = nullptr;
    check(ucp_worker_create(context(), &threading, &worker), complaints, "open its transports");
    worker_.reset(worker);
}

void Worker::open_context(bool posix_lanes, const Complaints& complaints) {
    ucp_params_t wanted{};
    wanted.field_mask = UCP_PARAM_FIELD_FEATURES;
    wanted.features = UCP_FEATURE_AM | UCP_FEATURE_RMA | UCP_FEATURE_WAKEUP;
    ucp_context_h context = nullptr;
    check(ucp_init(&wanted, read_config(posix_lanes, complaints).get(), &context), complaints, "start");
    context_.reset(context);
    list_resources();
}

bool Worker::offers(std::string_view transport) const {
    return std::ranges::find(transports_, transport) != transports_.end();
}

// UCP lists its resources only as text: "# resource 3 : md 2 dev 0 flags -- posix/memory".
void Worker::list_resources() {
    std::set<std::string> adapters;
    std::istringstream lines(describe(context()));
    for (std::string line; std::getline(lines, line);) {
        const std::size_t slash = line.find('/');
        if (line.find(" resource ") == std::string::npos || slash == std::string::npos) {
            continue;
        }
        const std::size_t start = line.rfind(' ', slash) + 1;
        const std::string transport = line.substr(start, slash - start);
        if (!offers(transport)) {
            transports_.push_back(transport);
        }
        if (transport.ends_with("_verbs") || transport.ends_with("_mlx5")) {
            adapters.insert(line.substr(slash, line.find(':', slash) - slash));
        }
    }
    adapters_ = adapters.size();
}

std::vector<std::byte> Worker::address() const {
    const Complaints complaints;
    ucp_worker_attr_t attributes{};
    attributes.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS;
    check(ucp_worker_query(get(), &attributes), complaints, "give its address");
    const auto* first = reinterpret_cast<const std::byte*>(attributes.address);
    std::vector<std::byte> copy(first, first + attributes.address_length);
    ucp_worker_release_address(get(), attributes.address);
    return copy;
}

int Worker::event_descriptor() const {
    const Complaints complaints;
    int descriptor = -1;
    check(ucp_worker_get_efd(get(), &descriptor), complaints, "report events");
    return descriptor;
}

void Worker::drain() const {
    constexpr int most_passes = 256; // Other peers may keep sending.
    for (int pass = 0; pass < most_passes && ucp_worker_progress(get()) != 0; ++pass) {
    }
}

void Worker::listen(unsigned id, ucp_am_recv_callback_t handler, void* argument) {
    const Complaints complaints;
    ucp_am_handler_param_t parameters{};
    parameters.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                            UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
    parameters.id = id;
    parameters.flags = UCP_AM_FLAG_WHOLE_MSG;
    parameters.cb = handler;
    parameters.arg = argument;
    check(ucp_worker_set_am_recv_handler(get(), &parameters), complaints, "receive active messages");
}

} // namespace ibring::ucx
