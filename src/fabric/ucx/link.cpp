// A link's life: opening, keys, failure and closing. Its requests are in link_queue.cpp.
#include "fabric/ucx/link.hpp"

#include <utility>

namespace ibring::ucx {
namespace {

// Cancelling needs nothing from the peer. This only keeps a fault in UCX from becoming a hang.
constexpr std::chrono::seconds cancel_limit{2};

} // namespace

Link::Link(LinkContext& context, LinkId id, PeerId peer, LinkTraits traits)
    : context_(context), id_(id), peer_(peer), traits_(traits) {}

Link::~Link() {
    shut();
    std::erase(context_.busy, this);
    context_.reports.forget(id_);
}

void Link::open(const Address& address) {
    LogCapture captured;
    ucp_ep_params_t parameters{};
    parameters.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                            UCP_EP_PARAM_FIELD_ERR_HANDLER;
    parameters.address = reinterpret_cast<const ucp_address_t*>(address.worker.data());
    parameters.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    parameters.err_handler.arg = this;
    parameters.err_handler.cb = [](void* link, ucp_ep_h, ucs_status_t status) {
        static_cast<Link*>(link)->fail(WorkStatus::unreachable, ucs_status_string(status));
    };
    ucp_ep_h endpoint = nullptr;
    if (const ucs_status_t status = ucp_ep_create(context_.worker.get(), &parameters, &endpoint);
        status != UCS_OK) {
        detail_ = captured.explain(status);
        fail(WorkStatus::unreachable, "UCX cannot connect");
        return;
    }
    endpoint_ = endpoint;
    peer_process_ = address.process;
    if (context_.process.token_at != 0) {
        cross_memory_ = CrossMemory::attach(address.process);
    }
}

void Link::announce() {
    if (!announced_) {
        announced_ = true;
        context_.reports.announce(
            {.kind = Event::Kind::connected, .peer = peer_, .link = id_, .traits = traits_});
    }
}

std::optional<Target> Link::import(Bytes bytes) {
    const auto key = decode_key(bytes);
    if (!key) {
        return std::nullopt;
    }
    Target target{key->window};
    if (loops_back()) {
        target.mapping = reinterpret_cast<std::byte*>(key->window.base);
        return target;
    }
    // The key is good even if the link is not: whatever is posted with it will be flushed.
    if (failed() || (cross_memory_ && !key->allocated)) {
        return target;
    }

    LogCapture captured;
    ucp_rkey_h unpacked = nullptr;
    if (const ucs_status_t status = ucp_ep_rkey_unpack(endpoint_, key->packed.data(), &unpacked);
        status != UCS_OK) {
        detail_ = captured.explain(status);
        fail(WorkStatus::unreachable, "the peer's memory cannot be attached; it may have exited");
        return target;
    }
    target.key.reset(unpacked, ucp_rkey_destroy);
    if (void* mapping = nullptr; ucp_rkey_ptr(unpacked, key->window.base, &mapping) == UCS_OK) {
        target.mapping = static_cast<std::byte*>(mapping);
    } else if (cross_memory_) {
        target.key.reset();
    }
    return target;
}

// UCX calls this from its progress, so the rest waits for `advance`.
void Link::fail(WorkStatus status, const char* cause) {
    if (!failure_) {
        failure_ = {status, cause};
        make_busy();
    }
}

void Link::report_failure() {
    shut();
    WorkStatus status = failure_reported_ ? WorkStatus::flushed : failure_->status;
    for (Queued& request : queue_) {
        if (request.verb != Verb::hello) {
            context_.reports.complete(
                {request.work.id, id_, 0, std::exchange(status, WorkStatus::flushed), failure_->cause});
        }
    }
    queue_.clear();
    unstarted_ = queue_.end();
    if (failure_reported_) {
        return;
    }
    failure_reported_ = true;
    Event event{.kind = Event::Kind::link_failed, .peer = peer_, .link = id_, .cause = failure_->cause};
    if (!detail_.empty()) {
        event.cause += ": " + detail_;
    }
    if (!announced_) {
        event.kind = Event::Kind::connect_failed;
        event.link = 0;
        event.remedy = unreachable_remedy;
        event.final = true;
    }
    context_.reports.announce(std::move(event));
}

// Afterwards UCX touches none of the link's buffers.
void Link::shut() {
    if (endpoint_ == nullptr) {
        return;
    }
    LogCapture captured;
    if (!failure_) {
        failure_ = {WorkStatus::flushed, "the link is closed"};
    }
    context_.worker.drain(); // UCX would run a deferred step of a flush after it has freed the endpoint.
    ucp_request_param_t parameters{};
    parameters.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
    parameters.flags = UCP_EP_CLOSE_FLAG_FORCE;
    void* closing = track(ucp_ep_close_nbx(std::exchange(endpoint_, nullptr), &parameters));

    const auto deadline = std::chrono::steady_clock::now() + cancel_limit;
    const auto await = [&](void*& operation) {
        while (operation != nullptr && ucp_request_check_status(operation) == UCS_INPROGRESS &&
               std::chrono::steady_clock::now() < deadline) {
            ucp_worker_progress(context_.worker.get());
        }
        if (operation != nullptr) {
            ucp_request_free(std::exchange(operation, nullptr));
        }
    };
    await(closing);
    await(receipt_operation_);
    for (Queued& request : queue_) {
        await(request.operation);
        await(request.flush);
    }
}

} // namespace ibring::ucx
