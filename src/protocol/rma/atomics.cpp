#include "protocol/rma/atomics.hpp"

#include <algorithm>
#include <atomic>

namespace ibring {
namespace {

constexpr std::uint32_t width = sizeof(std::uint64_t);

std::uint64_t execute(const AtomicOperands& operands, std::uint64_t address) {
    const std::atomic_ref word(*reinterpret_cast<std::uint64_t*>(address));
    if (operands.kind == AtomicKind::fetch_add) {
        return word.fetch_add(operands.value);
    }
    std::uint64_t old_value = operands.compare;
    word.compare_exchange_strong(old_value, operands.value);
    return old_value;
}

} // namespace

void Atomics::start(Atomic& atomic) {
    Job& job = add_job(atomic.operands, atomic.remote);
    job.atomic = &atomic;
    if (!read_handle(context_, job.handle, atomic.handle, atomic.remote, width) ||
        atomic.remote % width != 0) {
        warn_of_refusal(services_.directory, session_.peer(), atomic.remote, width);
        conclude(job, Status::refused, 0);
    } else if (job.handle.pinned_length == job.handle.length && reaches_device() &&
               !session_.is_crowded_out()) {
        give_to_device(job);
    } else {
        send_as_record(job);
    }
}

void Atomics::send_as_record(Job& job) {
    ++context_.counters.message_atomics;
    job.request = ++services_.last_request;
    job.claim = {session_, Session::Claim::On::peer};
    awaiting_reply_.push_back(job);
    const wire::AtomicRequest request{job.request,          job.handle.offer,
                                      job.address,          job.operands.value,
                                      job.operands.compare, static_cast<std::uint64_t>(job.operands.kind)};
    session_.send_control(wire::Kind::atomic_request, {wire::bytes_of(request)});
}

Atomics::Job& Atomics::add_job(const AtomicOperands& operands, std::uint64_t address) {
    Job& job = jobs_.emplace_back(*this);
    job.place = std::prev(jobs_.end());
    job.operands = operands;
    job.address = address;
    return job;
}

bool Atomics::reaches_device() {
    const PeerCard* card = session_.learn();
    return context_.capabilities.atomics && card != nullptr && card->terms.has(wire::Card::device_atomics) &&
           session_.routes().ordinary() == 1;
}

void Atomics::give_to_device(Job& job) {
    job.claim = {session_, Session::Claim::On::link};
    to_launch_.push_back(job);
    serve();
}

void Atomics::serve() {
    // Ranks that spin on a lock would otherwise take the links, and starve the one that is to release it.
    while (!to_launch_.empty() && to_launch_.front().client == nullptr && session_.is_crowded_out()) {
        Job& job = to_launch_.front();
        to_launch_.pop_front();
        send_as_record(job);
    }
    Link* link = to_launch_.empty() ? nullptr : main_link(session_);
    while (link != nullptr && !link->fault() && !to_launch_.empty()) {
        Job& job = to_launch_.front();
        if (const Blocked full = link->room_for_transfer()) {
            session_.wait_for(full);
            return;
        }
        auto target = link->import_key(context_.key_bytes(job.handle.key));
        if (!target) {
            session_.wake();
            return;
        }
        job.result = link->pools().lease_small();
        if (!job.result) {
            session_.wait_for({Resource::small_buffers, link->route().local});
            return;
        }
        to_launch_.pop_front();
        ++context_.counters.atomics;
        link->atomic({job.result.data(), width, job.result.registration()}, job.address, std::move(*target),
                     job.operands, job);
    }
}

void Atomics::Job::on_end(bool landed) {
    std::uint64_t old_value = 0;
    if (landed) {
        std::memcpy(&old_value, result.data(), width);
    }
    const Status lost = owner.session_.is_alive() ? Status::unknown : Status::peer_failed;
    owner.conclude(*this, landed ? Status::ok : lost, old_value);
}

bool Atomics::on_request(Bytes payload, const std::function<Atomics&()>& loopback) {
    const auto request = wire::take<wire::AtomicRequest>(payload);
    if (!request || request->kind > static_cast<std::uint64_t>(AtomicKind::compare_swap)) {
        return false;
    }
    const AtomicOperands operands{static_cast<AtomicKind>(request->kind), request->value, request->compare};
    const Region* window =
        services_.offers.permit(session_.peer(), request->offer, request->address, width, RegionUse::window);
    if (window == nullptr || request->address % width != 0) {
        send_reply(session_, request->request, wire::Reply::refused);
        return true;
    }
    Pin pin = Offers::pin_of(window, reinterpret_cast<std::byte*>(request->address), width);
    if (!pin || !offers_device_atomics(context_.capabilities)) {
        send_reply(session_, request->request, wire::Reply::done, execute(operands, request->address));
        return true;
    }
    Atomics& own = loopback();
    Job& job = own.add_job(operands, request->address);
    job.client = &session_;
    job.request = request->request;
    job.handle = window->handle;
    job.window = std::move(pin);
    job.client_claim = {session_, Session::Claim::On::peer};
    if (own.session_.is_alive()) {
        own.give_to_device(job);
    } else {
        own.conclude(job, Status::unknown, 0);
    }
    return true;
}

bool Atomics::on_reply(const wire::Reply& reply) {
    const auto job = std::ranges::find(awaiting_reply_, reply.request, &Job::request);
    if (job == awaiting_reply_.end()) {
        return false;
    }
    Status status = reply.outcome == wire::Reply::done ? Status::ok : Status::unknown;
    if (reply.outcome == wire::Reply::refused) {
        warn_of_refusal(services_.directory, session_.peer(), job->address, width);
        status = Status::refused;
    }
    conclude(*job, status, reply.value);
    return true;
}

void Atomics::fail_all() {
    while (!jobs_.empty()) {
        conclude(jobs_.front(), Status::peer_failed, 0);
    }
}

void Atomics::conclude(Job& job, Status status, std::uint64_t old_value) {
    if (job.atomic != nullptr) {
        job.atomic->result = old_value;
        finish(services_.finished, *job.atomic, status);
    } else {
        send_reply(*job.client, job.request, status == Status::ok ? wire::Reply::done : wire::Reply::unknown,
                   old_value);
    }
    jobs_.erase(job.place);
}

} // namespace ibring
