// Single-copy access to another process on this host.
//
// ucp_get cannot do this before UCX 1.14: it has the owner copy the bytes through shared memory. Later
// versions mix lanes by size, which loses the order of writes. So the fabric makes the system call itself.
#pragma once

#include "fabric/ucx/wire.hpp"

#include <sys/types.h>

namespace ibring::ucx {

class CrossMemory {
public:
    /// Empty unless reading and writing that very process both work: it may be on another host or in another
    /// PID namespace, and Yama or a seccomp filter may forbid either call.
    static std::optional<CrossMemory> attach(const Process& process);

    /// These give 0 or an errno value.
    [[nodiscard]] int read(std::span<std::byte> to, std::uint64_t from) const;
    [[nodiscard]] int write(std::span<std::byte> from, std::uint64_t to) const;

private:
    explicit CrossMemory(pid_t pid) : pid_(pid) {}

    pid_t pid_;
};

} // namespace ibring::ucx
