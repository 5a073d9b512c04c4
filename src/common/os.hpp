// What several layers ask of the operating system.
#pragma once

#include <csignal>
#include <string>

namespace ibring {

/// Empty if the file cannot be read.
std::string first_line(const std::string& path);

std::string host_name();

/// Equal for processes under one running kernel. Empty if unknown.
std::string boot_id();

/// False in the initial one, which knows every user.
bool in_user_namespace();

/// Blocks every signal on this thread while it lives. A thread that is started meanwhile inherits that.
class SignalsBlocked {
public:
    SignalsBlocked();
    ~SignalsBlocked();
    SignalsBlocked(const SignalsBlocked&) = delete;
    SignalsBlocked& operator=(const SignalsBlocked&) = delete;

private:
    sigset_t saved_{};
};

} // namespace ibring
