// How every layer reports trouble and narrates its work.
#pragma once

#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace ibring {

/// A fault, worded for the person who must fix it. Whoever prints it adds the host and the rank.
class Error : public std::runtime_error {
public:
    /// `device` may be empty. `cause` and `remedy` are clauses without a final full stop.
    Error(std::string device, std::string cause, std::string remedy);

    [[nodiscard]] const std::string& device() const { return device_; }
    [[nodiscard]] const std::string& cause() const { return cause_; }
    [[nodiscard]] const std::string& remedy() const { return remedy_; }
    /// "mlx5_0:1: the link is down", or the cause alone.
    [[nodiscard]] std::string device_and_cause() const;

private:
    std::string device_;
    std::string cause_;
    std::string remedy_;
};

/// Values of btl_ibring_verbose.
enum class Verbosity { quiet = 0, connections = 1, transfers = 2, records = 3 };

/// Where diagnostics go. Both functions may be called from any thread.
struct Log {
    Verbosity verbosity = Verbosity::quiet;
    std::function<void(std::string_view)> write = [](std::string_view) {};
    std::function<void(const Error&)> warn = [](const Error&) {};

    [[nodiscard]] bool shows(Verbosity level) const { return verbosity >= level; }
};

} // namespace ibring
