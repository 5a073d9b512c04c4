// Everything that the plugin prints.
#pragma once

#include "ibring/counters.hpp"
#include "ibring/error.hpp"

#include <cstdint>
#include <string>
#include <string_view>

namespace ibring::mca {

/// Writes to standard error, each message in one piece so that ranks do not interleave. Thread-safe.
struct Reporter {
    std::string host;
    std::uint32_t rank = 0;

    /// Asks Open MPI who this process is.
    static Reporter of_this_process();

    void error(const Error& error) const { print("error", error); }
    void warning(const Error& error) const { print("warning", error); }
    void note(const Error& error) const { print("note", error); }

    [[nodiscard]] Log log(std::size_t verbose) const;

    /// `setup` is key=value words, the fabric first.
    void stats(std::string_view setup, const Counters& counters) const;

private:
    void print(std::string_view severity, const Error& error) const;
};

/// An exception as an Error, whatever its type.
Error as_error(const std::exception& exception);

} // namespace ibring::mca
