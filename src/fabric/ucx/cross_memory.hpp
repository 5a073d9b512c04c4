// Single-copy access to another process on this host.
//
// UCX 1.13's ucp_get never does this: it has the owner copy the bytes through shared memory. Later releases
// can, but end the process if the kernel refuses. The fabric makes the call itself.
#pragma once

#include "fabric/ucx/process.hpp"

#include <sys/types.h>

#include <cstddef>
#include <optional>
#include <span>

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
