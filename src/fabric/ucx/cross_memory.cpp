#include "fabric/ucx/cross_memory.hpp"

#include <sys/uio.h>

#include <cerrno>

namespace ibring::ucx {
namespace {

/// The kernel may move less than it is asked to.
int move_all(decltype(&::process_vm_readv) call, pid_t pid, std::span<std::byte> local,
             std::uint64_t remote) {
    while (!local.empty()) {
        const iovec here{local.data(), local.size()};
        const iovec there{reinterpret_cast<void*>(remote), local.size()};
        const ssize_t moved = call(pid, &here, 1, &there, 1, 0);
        if (moved <= 0) {
            return moved < 0 ? errno : EFAULT;
        }
        local = local.subspan(static_cast<std::size_t>(moved));
        remote += static_cast<std::uint64_t>(moved);
    }
    return 0;
}

} // namespace

std::optional<CrossMemory> CrossMemory::attach(const Process& process) {
    const CrossMemory peer(static_cast<pid_t>(process.pid));
    std::uint64_t token = 0;
    const auto bytes = std::as_writable_bytes(std::span(&token, 1));
    // Write only once the token has shown whose memory this is.
    const bool works = process.pid != 0 && peer.read(bytes, process.token_at) == 0 &&
                       token == process.token && peer.write(bytes, process.token_at) == 0;
    return works ? std::optional(peer) : std::nullopt;
}

int CrossMemory::read(std::span<std::byte> to, std::uint64_t from) const {
    return move_all(::process_vm_readv, pid_, to, from);
}

int CrossMemory::write(std::span<std::byte> from, std::uint64_t to) const {
    return move_all(::process_vm_writev, pid_, from, to);
}

} // namespace ibring::ucx
