#include "adapter/remote_memory.hpp"

#include <sys/uio.h>

#include <cstring>

namespace model {
namespace {

/// Short enough that other queue pairs get a turn.
constexpr std::uint32_t slice = 128 << 10;

bool copy(bool reads, pid_t pid, const void* local, std::uint64_t remote, std::size_t length) {
    const iovec here{const_cast<void*>(local), length};
    const iovec there{reinterpret_cast<void*>(remote), length};
    const ssize_t done = (reads ? process_vm_readv : process_vm_writev)(pid, &here, 1, &there, 1, 0);
    if (done < 0 && (errno == EPERM || errno == ENOSYS)) {
        die("this system forbids process_vm_readv between a user's own processes");
    }
    return done == static_cast<ssize_t>(length);
}

bool do_atomic(Engine& engine, const Endpoint& target, Request& request) {
    SharedLock& lock = engine.net.atomic_locks[host_of(target.port)];
    if (!lock.try_lock(engine.pid)) {
        return false;
    }
    const pid_t pid = engine.net.processes[target.process].pid;
    const bool adds = request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
    std::uint64_t old = 0;
    bool done = copy(true, pid, &old, request.address, sizeof old);
    const std::uint64_t changed = adds                         ? old + request.compare_add
                                  : old == request.compare_add ? request.swap
                                                               : old;
    if (done && changed != old) {
        done = copy(false, pid, &changed, request.address, sizeof changed);
    }
    lock.unlock();
    if (done) {
        std::memcpy(reinterpret_cast<void*>(request.pieces.view()[0].addr), &old, sizeof old);
        request.moved = request.length;
    }
    return done;
}

} // namespace

bool is_permitted(Subnet& net, const Endpoint& target, const Request& request) {
    const bool atomic = request.way == Request::Way::atomic;
    const std::uint32_t access = atomic                              ? IBV_ACCESS_REMOTE_ATOMIC
                                 : request.way == Request::Way::read ? IBV_ACCESS_REMOTE_READ
                                                                     : IBV_ACCESS_REMOTE_WRITE;
    if ((target.access & access) == 0 ||
        (atomic && (request.address % 8 != 0 || net.ports[target.port].no_atomics))) {
        return false;
    }
    return request.length == 0 ||
           net.region_for(request.key, target.domain, request.address, request.length, access) != nullptr;
}

bool move_some(Engine& engine, const Endpoint& target, Request& request) {
    if (request.way == Request::Way::atomic) {
        return do_atomic(engine, target, request);
    }
    std::uint32_t offset = request.moved;
    for (const ibv_sge& piece : request.pieces.view()) {
        if (offset >= piece.length) {
            offset -= piece.length;
            continue;
        }
        const std::uint32_t count = std::min(piece.length - offset, slice);
        if (!copy(request.way == Request::Way::read, engine.net.processes[target.process].pid,
                  reinterpret_cast<void*>(piece.addr + offset), request.address + request.moved, count)) {
            return false;
        }
        if (request.way == Request::Way::read && count >= slice / 2 &&
            engine.net.ports[target.port].corrupt_reads) {
            *reinterpret_cast<std::byte*>(piece.addr + offset) ^= std::byte{1};
        }
        request.moved += count;
        break;
    }
    return true;
}

void acknowledge(Subnet& net, const Packet& packet) {
    if (Endpoint* sender = net.endpoints.find(packet.from);
        sender != nullptr && (packet.flags & Packet::placed) == 0) {
        sender->acknowledged.store(packet.sequence, std::memory_order_release);
    }
}

void stand_in(Engine& engine, const Endpoint& target, const Endpoint& sender) {
    Process& stopped = engine.net.processes[target.process];
    if (!stopped.lock.try_lock(engine.pid)) {
        return;
    }
    Inbox& inbox = engine.net.inboxes[target.inbox];
    Packet* packet = nullptr;
    for (std::uint64_t at = inbox.head(); (packet = inbox.at(at)) != nullptr; at += Inbox::size_of(*packet)) {
        if (packet->from != sender.number || packet->sequence != sender.acknowledged + 1 ||
            packet->kind == Packet::Kind::bad_access) {
            continue;
        }
        if (packet->kind == Packet::Kind::write && packet->length != 0 &&
            (engine.net.region_for(packet->key, target.domain, packet->address, packet->length,
                                   IBV_ACCESS_REMOTE_WRITE) == nullptr ||
             !copy(false, stopped.pid, packet->payload(), packet->address, packet->length))) {
            break;
        }
        acknowledge(engine.net, *packet);
        packet->flags |= Packet::placed;
    }
    stopped.lock.unlock();
}

} // namespace model
