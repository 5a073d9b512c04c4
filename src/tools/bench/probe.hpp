// Looks at the transport from outside: the plugins that Open MPI loaded, and ibring's MPI_T variables.
#pragma once

#include <mpi.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ibring::bench {

/// The pml, mtl and btl plugins in this process, like "btl/vader". MPI_Init unloads those it did not select.
std::vector<std::string> loaded_components();

/// ibring's event counters. There are none when ibring is not running.
class CounterProbe {
public:
    /// With `wanted` false, MPI_T is left alone: starting it loads every plugin that Open MPI has.
    explicit CounterProbe(bool wanted);
    CounterProbe(const CounterProbe&) = delete;
    CounterProbe& operator=(const CounterProbe&) = delete;
    ~CounterProbe();

    /// A value for each row of counter_table; zero for levels, peaks and whatever is absent.
    [[nodiscard]] std::vector<std::uint64_t> read() const;

    [[nodiscard]] std::uint64_t messages_sent() const;

    /// "verbs" or "ucx"; empty when the plugin does not say.
    [[nodiscard]] std::string fabric() const;

private:
    [[nodiscard]] MPI_T_pvar_handle open(std::string_view name, int variable_class) const;
    [[nodiscard]] std::uint64_t value(MPI_T_pvar_handle handle) const;

    bool started_ = false;
    MPI_T_pvar_session session_ = MPI_T_PVAR_SESSION_NULL;
    std::vector<MPI_T_pvar_handle> handles_;
    MPI_T_pvar_handle fabric_ = MPI_T_PVAR_HANDLE_NULL;
};

} // namespace ibring::bench
