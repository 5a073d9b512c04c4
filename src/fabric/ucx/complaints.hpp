// UCX prints its errors and returns a bare status. ibring wants one message, with the detail in it.
#pragma once

#include <ucs/type/status.h>

#include <string>

namespace ibring::ucx {

/// While this lives, the errors that UCX logs on this thread are kept here instead of printed.
class Complaints {
public:
    Complaints();
    ~Complaints();
    Complaints(const Complaints&) = delete;
    Complaints& operator=(const Complaints&) = delete;

    /// UCX's first error if it logged one, or else the status in words.
    [[nodiscard]] std::string explain(ucs_status_t status) const;

private:
    std::string first_;
    std::string* outer_;
};

/// Makes Complaints work. Other users of UCX in the process log as before.
class LogHandler {
public:
    LogHandler();
    ~LogHandler();
    LogHandler(const LogHandler&) = delete;
    LogHandler& operator=(const LogHandler&) = delete;
};

} // namespace ibring::ucx
