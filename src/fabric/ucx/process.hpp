// A process, as a peer on the same host needs to know it.
#pragma once

#include <cstdint>

namespace ibring::ucx {

struct Process {
    std::uint64_t pid = 0;
    std::uint64_t pid_space = 0; ///< Equal for two processes that can name each other by PID. 0: unknown.
    std::uint64_t token = 0;     ///< Random.
    std::uint64_t token_at = 0;  ///< Where the process keeps a copy. 0: it offers no cross-memory attach.

    /// Leaves `token_at` to the caller.
    static Process current();

    /// False if that cannot be told from here.
    [[nodiscard]] bool sees_exit_of(const Process& other) const;
};

} // namespace ibring::ucx
