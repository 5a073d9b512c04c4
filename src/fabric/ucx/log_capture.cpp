#include "fabric/ucx/log_capture.hpp"

#include <ucs/debug/log_def.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <utility>

namespace ibring::ucx {
namespace {

thread_local LogCapture* innermost = nullptr;

ucs_log_func_rc_t handle_line(const char* /*file*/, unsigned /*line*/, const char* /*function*/,
                              ucs_log_level_t level, const ucs_log_component_config_t* /*component*/,
                              const char* format, va_list arguments) {
    if (innermost == nullptr || (level != UCS_LOG_LEVEL_ERROR && level != UCS_LOG_LEVEL_WARN)) {
        return UCS_LOG_FUNC_RC_CONTINUE;
    }
    std::array<char, 512> text{};
    std::vsnprintf(text.data(), text.size(), format, arguments); // Each handler gets its own arguments.
    if (level == UCS_LOG_LEVEL_ERROR) {
        innermost->keep_error(text.data());
        return UCS_LOG_FUNC_RC_STOP;
    }
    return innermost->hides(text.data()) ? UCS_LOG_FUNC_RC_STOP : UCS_LOG_FUNC_RC_CONTINUE;
}

} // namespace

LogCapture::LogCapture() : outer_(std::exchange(innermost, this)) {}

LogCapture::~LogCapture() {
    innermost = outer_;
}

void LogCapture::keep_error(std::string_view text) {
    if (first_error_.empty()) {
        first_error_ = text;
    }
}

bool LogCapture::hides(std::string_view warning) const {
    return std::ranges::any_of(hidden_, [&](auto word) { return warning.find(word) != warning.npos; });
}

std::string LogCapture::explain(ucs_status_t status) const {
    return first_error_.empty() ? ucs_status_string(status) : first_error_;
}

LogHandler::LogHandler() {
    ucs_log_push_handler(handle_line);
}

LogHandler::~LogHandler() {
    ucs_log_pop_handler();
}

} // namespace ibring::ucx
