// UCX prints its errors and returns a bare status. ibring wants one message, with the detail in it.
#pragma once

#include <ucs/type/status.h>

#include <string>
#include <string_view>
#include <vector>

namespace ibring::ucx {

/// While this lives, the errors that UCX logs on this thread are kept here instead of printed.
class LogCapture {
public:
    LogCapture();
    ~LogCapture();
    LogCapture(const LogCapture&) = delete;
    LogCapture& operator=(const LogCapture&) = delete;

    /// UCX's first error if it logged one, or else the status in words.
    [[nodiscard]] std::string explain(ucs_status_t status) const;
    /// Drops the warnings that mention this word, which must be static text.
    void hide_warnings_about(std::string_view word) { hidden_.push_back(word); }

    // For the log handler.
    void keep_error(std::string_view text);
    [[nodiscard]] bool hides(std::string_view warning) const;

private:
    std::string first_error_;
    std::vector<std::string_view> hidden_;
    LogCapture* outer_;
};

/// Makes LogCapture work. Other users of UCX in the process log as before.
class LogHandler {
public:
    LogHandler();
    ~LogHandler();
    LogHandler(const LogHandler&) = delete;
    LogHandler& operator=(const LogHandler&) = delete;
};

} // namespace ibring::ucx
