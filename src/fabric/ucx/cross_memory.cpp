#include "fabric/ucx/cross_memory.hpp"

#include <sys/uio.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <vector>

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

constexpr std::size_t page = 4096;

bool runs_on_amd() {
#ifdef __x86_64__
    return __builtin_cpu_is("amd");
#else
    return false;
#endif
}

/// AMD's string move, which the kernel uses, runs at a fifth of its speed when the target lies just beyond
/// the source within a page: a malloc'd buffer and an aligned one, say. A second copy costs far less.
bool copies_slowly(std::uint64_t to, std::uint64_t from, std::size_t length) {
    const std::uint64_t lead = (to - from) % page;
    return lead != 0 && lead < 32 && length >= page && runs_on_amd();
}

/// Calls `move(piece, stage, remote)` for each piece of `local`. Stages lie half a page from both ends.
int through_stage(std::span<std::byte> local, std::uint64_t remote, auto move) {
    constexpr std::size_t piece_size = 64 * page;
    thread_local std::vector<std::byte> room(piece_size + page);
    std::byte* stage =
        room.data() + (remote + page / 2 - reinterpret_cast<std::uintptr_t>(room.data())) % page;
    int error = 0;
    for (std::size_t done = 0; done < local.size() && error == 0; done += piece_size) {
        const auto piece = local.subspan(done, std::min(piece_size, local.size() - done));
        error = move(piece, std::span(stage, piece.size()), remote + done);
    }
    return error;
}

} // namespace

std::optional<CrossMemory> CrossMemory::attach(const Process& process) {
    const CrossMemory peer(static_cast<pid_t>(process.pid));
    std::uint64_t token = 0;
    const auto bytes = std::as_writable_bytes(std::span(&token, 1));
    // Write only once the token has shown whose memory this is.
    const bool works = process.token_at != 0 && peer.read(bytes, process.token_at) == 0 &&
                       token == process.token && peer.write(bytes, process.token_at) == 0;
    return works ? std::optional(peer) : std::nullopt;
}

int CrossMemory::read(std::span<std::byte> to, std::uint64_t from) const {
    if (!copies_slowly(reinterpret_cast<std::uintptr_t>(to.data()), from, to.size())) {
        return move_all(::process_vm_readv, pid_, to, from);
    }
    return through_stage(to, from, [this](auto piece, auto stage, std::uint64_t remote) {
        const int error = move_all(::process_vm_readv, pid_, stage, remote);
        if (error == 0) {
            std::memcpy(piece.data(), stage.data(), piece.size());
        }
        return error;
    });
}

int CrossMemory::write(std::span<std::byte> from, std::uint64_t to) const {
    if (!copies_slowly(to, reinterpret_cast<std::uintptr_t>(from.data()), from.size())) {
        return move_all(::process_vm_writev, pid_, from, to);
    }
    return through_stage(from, to, [this](auto piece, auto stage, std::uint64_t remote) {
        std::memcpy(stage.data(), piece.data(), piece.size());
        return move_all(::process_vm_writev, pid_, stage, remote);
    });
}

} // namespace ibring::ucx
