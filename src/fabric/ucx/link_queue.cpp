// A link's requests, and their order.
//
// UCP picks a protocol and a lane for each operation by its size, so any may overtake another, and its fence
// may block. Only a flush is relied on. Sends and short writes go as numbered messages, which keep their
// order among themselves. Any other request that could be seen to overtake a write waits until that write is
// placed.
#include "fabric/ucx/link.hpp"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <utility>

namespace ibring::ucx {
namespace {

constexpr const char* peer_exited = "the peer's process has exited";

// Longer writes are worth the round trip that keeps a put in order.
constexpr std::uint32_t longest_message_write = 32 * 1024;

bool is_over(void* operation) {
    return operation == nullptr || ucp_request_check_status(operation) != UCS_INPROGRESS;
}

ucp_request_param_t parameters_for(const Buffer& buffer) {
    ucp_request_param_t parameters{};
    parameters.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE;
    parameters.memory_type = UCS_MEMORY_TYPE_HOST;
    if (buffer.registration != nullptr) {
        parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
        parameters.memh = static_cast<ucp_mem_h>(buffer.registration->native);
    }
    return parameters;
}

Bytes bytes_of(const auto& header) {
    return std::as_bytes(std::span(&header, 1));
}

} // namespace

Link::Path Link::path_of(const Request& request) const {
    if (request.accesses_memory() ? request.target.direct() : loops_back()) {
        return Path::direct;
    }
    const bool long_write = request.verb == Verb::write && request.buffer.length > longest_message_write;
    return request.verb == Verb::read || long_write ? Path::rma : Path::message;
}

bool Link::must_wait(const Request& request, Path path) const {
    if (path != Path::rma) {
        return path == Path::direct || in_flight_.puts;
    }
    const bool overlaps =
        request.address < in_flight_.end && in_flight_.begin < request.address + request.buffer.length;
    const bool polled = request.verb == Verb::write && allows(request.target.window.access, Access::ordered);
    return overlaps || (polled && (in_flight_.messages || in_flight_.puts));
}

void Link::post(const Request& request) {
    const Access wanted = request.verb == Verb::write ? Access::remote_write : Access::remote_read;
    if (request.accesses_memory() &&
        !request.target.window.admits(request.address, request.buffer.length, wanted)) {
        reject(request.work, "the peer's key does not cover the range");
        return;
    }
    if (queue_.empty() && !needs_receipt_ && !needs_flush_ && !failed() && path_of(request) == Path::direct) {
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
    context_.reports.complete(
        {work.id, id_, 0, first_fault ? WorkStatus::rejected : WorkStatus::flushed, cause});
}

void Link::enqueue(const Request& request) {
    if (context_.spare.empty()) {
        context_.spare.emplace_back();
    }
    const auto entry = context_.spare.begin();
    static_cast<Request&>(*entry) = request;
    entry->receipt = 0;
    if (request.verb != Verb::read && request.buffer.length <= inline_capacity) {
        std::copy_n(request.buffer.data, request.buffer.length, entry->inline_bytes.begin());
        entry->buffer = {entry->inline_bytes.data(), request.buffer.length};
    }
    queue_.splice(queue_.end(), context_.spare, entry);
    if (unstarted_ == queue_.end()) {
        unstarted_ = entry;
    }
}

void Link::make_busy() {
    if (!busy_) {
        busy_ = true;
        context_.busy.push_back(this);
    }
}

void Link::receive(const DataHeader& header, Bytes bytes) {
    order_.receive(header, bytes, [this](const DataHeader& next, Bytes content) {
        if (next.address == 0) {
            context_.reports.arrive(id_, content);
        } else {
            std::atomic_thread_fence(std::memory_order_release);
            std::copy(content.begin(), content.end(), reinterpret_cast<std::byte*>(next.address));
        }
    });
    if (order_.receipt_due()) {
        make_busy();
    }
}

void Link::receive(const Receipt& receipt) {
    order_.receive(receipt);
    make_busy();
}

bool Link::advance() {
    // On shared memory, UCX starts to watch a peer only when their handshake is over.
    if (!announced_ && context_.process.sees_exit_of(peer_process_)) {
        fail(WorkStatus::unreachable, peer_exited);
    }
    if (failed()) {
        report_failure();
    }
    busy_ = step() || (failed() && !failure_reported_);
    return busy_;
}

bool Link::can_advance() const {
    if (failed() || (order_.receipt_due() && is_over(receipt_operation_))) {
        return true;
    }
    if (queue_.empty()) {
        return false;
    }
    const Queued& oldest = queue_.front();
    return is_over(oldest.operation) && is_over(oldest.flush) && order_.confirmed(oldest.receipt);
}

/// True while work remains.
bool Link::step() {
    while (!queue_.empty() && !failed()) {
        while (unstarted_ != queue_.end() && !failed() && start(*unstarted_)) {
            ++unstarted_;
        }
        Queued& oldest = queue_.front();
        if (unstarted_ == queue_.begin() || !ended(oldest)) {
            break;
        }
        finish(oldest);
        oldest.target = {};
        context_.spare.splice(context_.spare.begin(), queue_, queue_.begin());
    }
    if (queue_.empty() && !needs_receipt_ && !needs_flush_) {
        in_flight_ = {};
    }
    send_receipt();
    return !queue_.empty() || receipt_operation_ != nullptr;
}

bool Link::start(Queued& request) {
    const Path path = path_of(request);
    if (must_wait(request, path)) {
        if (&request != &queue_.front()) {
            return false;
        }
        confirm_writes(request);
        if (!ended(request)) {
            return false;
        }
        in_flight_ = {};
    }
    if (path == Path::direct) {
        execute(request);
        return true;
    }

    request.operation = track(hand_to_ucp(request, path));
    if (request.verb == Verb::write) {
        (path == Path::rma ? needs_flush_ : needs_receipt_) = true;
        (path == Path::rma ? in_flight_.puts : in_flight_.messages) = true;
        in_flight_.begin = std::min(in_flight_.begin, request.address);
        in_flight_.end = std::max(in_flight_.end, request.address + request.buffer.length);
    }
    // UCP ends a put or a send when its source is free, but a completion says that all so far has arrived.
    if (request.work.signalled && !failed()) {
        const bool sends_covered = needs_receipt_ || request.verb == Verb::read;
        needs_flush_ = needs_flush_ || !sends_covered;
        confirm_writes(request);
    }
    return true;
}

/// Keeps `request` from ending until the writes so far are in the peer's memory.
void Link::confirm_writes(Queued& request) {
    if (needs_receipt_) {
        needs_receipt_ = false;
        request.receipt = order_.ask_for_receipt();
    }
    if (needs_flush_) {
        needs_flush_ = false;
        const ucp_request_param_t defaults{};
        request.flush = track(ucp_ep_flush_nbx(endpoint_, &defaults));
    }
}

/// Receipts do not queue behind requests, which may be waiting for the peer's.
void Link::send_receipt() {
    if (ended(receipt_operation_) && order_.receipt_due() && !failed()) {
        receipt_operation_ =
            track(send_message(receipt_message, bytes_of(order_.make_receipt(context_.self)), {}));
    }
}

void Link::execute(const Request& request) {
    const std::span local(request.buffer.data, request.buffer.length);
    const Target& target = request.target;
    if (request.verb == Verb::send) {
        context_.reports.arrive(id_, local);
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

void* Link::hand_to_ucp(Queued& request, Path path) {
    const Buffer& buffer = request.buffer;
    if (path == Path::rma) {
        const ucp_request_param_t parameters = parameters_for(buffer);
        ucp_rkey_h key = request.target.key.get();
        return request.verb == Verb::write
                   ? ucp_put_nbx(endpoint_, buffer.data, buffer.length, request.address, key, &parameters)
                   : ucp_get_nbx(endpoint_, buffer.data, buffer.length, request.address, key, &parameters);
    }
    if (request.verb == Verb::probe) {
        return nullptr;
    }
    if (request.verb == Verb::hello) {
        static_assert(sizeof(HelloHeader) == sizeof context_.self);
        return send_message(hello_message, bytes_of(context_.self), buffer);
    }
    request.header = {context_.self, order_.next_sequence(), request.address};
    return send_message(data_message, bytes_of(request.header), buffer);
}

/// `header` must stay as it is until the operation ends.
void* Link::send_message(MessageId id, Bytes header, const Buffer& buffer) {
    ucp_request_param_t parameters = parameters_for(buffer);
    parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    parameters.flags = UCP_AM_SEND_FLAG_EAGER;
    return ucp_am_send_nbx(endpoint_, id, header.data(), header.size(), buffer.data, buffer.length,
                           &parameters);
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

/// True if it has ended well.
bool Link::ended(Queued& request) {
    return ended(request.operation) && ended(request.flush) && order_.confirmed(request.receipt) && !failed();
}

void Link::finish(const Request& request) {
    if (request.verb == Verb::hello) {
        announce();
    } else if (request.work.signalled) {
        context_.reports.complete({request.work.id, id_, 0, WorkStatus::ok, nullptr});
    }
}

} // namespace ibring::ucx
