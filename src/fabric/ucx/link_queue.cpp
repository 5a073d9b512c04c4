// A link's requests. Each is either direct (this process copies the bytes, at once) or handed to UCP.
// UCP's keep their order among themselves by lane and fence. A direct one waits until all before it are over.
#include "fabric/ucx/link.hpp"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <utility>

namespace ibring::ucx {
namespace {

constexpr const char* peer_exited = "the peer's process has exited";

} // namespace

bool Link::is_direct(const Request& request) const {
    return request.accesses_memory() ? request.target.direct() : loops_back();
}

void Link::post(const Request& request) {
    const Access wanted = request.verb == Verb::write ? Access::remote_write : Access::remote_read;
    if (request.accesses_memory() &&
        !request.target.window.admits(request.address, request.buffer.length, wanted)) {
        reject(request.work, "the peer's key does not cover the range");
        return;
    }
    if (queue_.empty() && !unflushed_writes_ && !failed() && is_direct(request)) {
        execute(request);
        if (!failed()) {
            finish(request);
            return;
        }
    }
    enqueue(request);
    if (step()) {
        make_busy();
    }
}

void Link::reject(Work work, const char* cause) {
    // The first request in the queue is the one that gets the blame, so the earlier ones go first.
    const bool first_fault = !failed();
    fail(WorkStatus::flushed, cause);
    report_failure();
    board_.reports.complete(
        {work.id, id_, 0, first_fault ? WorkStatus::rejected : WorkStatus::flushed, cause});
}

void Link::enqueue(const Request& request) {
    if (board_.spare.empty()) {
        board_.spare.emplace_back();
    }
    const auto entry = board_.spare.begin();
    static_cast<Request&>(*entry) = request;
    if (request.verb != Verb::read && request.buffer.length <= inline_capacity) {
        std::copy_n(request.buffer.data, request.buffer.length, entry->inline_bytes.begin());
        entry->buffer = {entry->inline_bytes.data(), request.buffer.length};
    }
    queue_.splice(queue_.end(), board_.spare, entry);
    if (unstarted_ == queue_.end()) {
        unstarted_ = entry;
    }
}

void Link::make_busy() {
    if (!std::exchange(busy_, true)) {
        board_.busy.push_back(this);
    }
}

bool Link::advance() {
    // On shared memory, UCX starts to watch a peer only when their handshake is over.
    if (!announced_ && board_.process.sees_exit_of(peer_process_)) {
        fail(WorkStatus::unreachable, peer_exited);
    }
    if (failed()) {
        report_failure();
    }
    busy_ = step() || (failed() && !failure_reported_);
    return busy_;
}

bool Link::can_advance() const {
    const auto over = [](void* operation) {
        return operation == nullptr || ucp_request_check_status(operation) != UCS_INPROGRESS;
    };
    return failed() || (!queue_.empty() && over(queue_.front().operation) && over(queue_.front().flush));
}

/// True while requests remain.
bool Link::step() {
    while (!queue_.empty() && !failed()) {
        while (unstarted_ != queue_.end() && !failed() && start(*unstarted_)) {
            ++unstarted_;
        }
        Queued& oldest = queue_.front();
        if (unstarted_ == queue_.begin() || !ended(oldest.operation) || !ended(oldest.flush) || failed()) {
            break;
        }
        finish(oldest);
        oldest.target = {};
        board_.spare.splice(board_.spare.begin(), queue_, queue_.begin());
    }
    return !queue_.empty();
}

bool Link::start(Queued& request) {
    if (is_direct(request)) {
        if (&request != &queue_.front()) {
            return false;
        }
        if (unflushed_writes_) {
            request.flush = flush();
        }
        if (!ended(request.flush) || failed()) {
            return false;
        }
        execute(request);
        return true;
    }
    if (unflushed_writes_) {
        ucp_worker_fence(board_.worker.get());
    }
    request.operation = track(hand_to_ucp(request));
    unflushed_writes_ = unflushed_writes_ || request.verb == Verb::write;
    // UCP ends a put or a send when its source is free. Only a flush tells that it has arrived.
    if (request.work.signalled && request.verb != Verb::read && !failed()) {
        request.flush = flush();
    }
    return true;
}

void Link::execute(const Request& request) {
    const std::span local(request.buffer.data, request.buffer.length);
    const Target& target = request.target;
    if (request.verb == Verb::send) {
        board_.reports.arrive(id_, local);
        return;
    }
    if (local.empty()) {
        return;
    }
    std::atomic_thread_fence(std::memory_order_release);
    const bool writing = request.verb == Verb::write;
    if (target.mapping != nullptr) {
        std::byte* remote = target.at(request.address);
        std::copy_n(writing ? local.data() : remote, local.size(), writing ? remote : local.data());
        return;
    }
    const int error =
        writing ? cross_memory_->write(local, request.address) : cross_memory_->read(local, request.address);
    if (error == ESRCH) {
        fail(WorkStatus::unreachable, peer_exited);
    } else if (error == EFAULT) {
        fail(WorkStatus::rejected, "a buffer is not mapped, or does not allow this access");
    } else if (error != 0) {
        fail(WorkStatus::unreachable, "cross-memory attach stopped working; UCX_TLS=^cma does without it");
    }
}

void* Link::hand_to_ucp(const Request& request) {
    const Buffer& buffer = request.buffer;
    ucp_request_param_t parameters{};
    parameters.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE;
    parameters.memory_type = UCS_MEMORY_TYPE_HOST;
    if (buffer.registration != nullptr) {
        parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
        parameters.memh = static_cast<ucp_mem_h>(buffer.registration->native);
    }
    ucp_rkey_h key = request.target.key.get();
    switch (request.verb) {
    case Verb::write:
        return ucp_put_nbx(endpoint_, buffer.data, buffer.length, request.address, key, &parameters);
    case Verb::read:
        return ucp_get_nbx(endpoint_, buffer.data, buffer.length, request.address, key, &parameters);
    case Verb::probe:
        return nullptr;
    default:
        parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
        parameters.flags = UCP_AM_SEND_FLAG_EAGER;
        return ucp_am_send_nbx(endpoint_, request.verb == Verb::hello ? hello_message : data_message,
                               &board_.self, sizeof board_.self, buffer.data, buffer.length, &parameters);
    }
}

void* Link::flush() {
    unflushed_writes_ = false;
    const ucp_request_param_t defaults{};
    return track(ucp_ep_flush_nbx(endpoint_, &defaults));
}

/// The request to wait for, if there is one.
void* Link::track(ucs_status_ptr_t result) {
    if (UCS_PTR_IS_ERR(result)) {
        fail(WorkStatus::unreachable, ucs_status_string(UCS_PTR_STATUS(result)));
        return nullptr;
    }
    return result;
}

bool Link::ended(void*& operation) {
    if (operation == nullptr) {
        return true;
    }
    const ucs_status_t status = ucp_request_check_status(operation);
    if (status == UCS_INPROGRESS) {
        return false;
    }
    ucp_request_free(std::exchange(operation, nullptr));
    if (status != UCS_OK) {
        fail(WorkStatus::unreachable, ucs_status_string(status));
    }
    return true;
}

void Link::finish(const Request& request) {
    if (request.verb == Verb::hello) {
        announce();
    } else if (request.work.signalled) {
        board_.reports.complete({request.work.id, id_, 0, WorkStatus::ok, nullptr});
    }
}

} // namespace ibring::ucx
