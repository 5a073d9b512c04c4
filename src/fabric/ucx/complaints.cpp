#include "fabric/ucx/complaints.hpp"

#include <ucs/debug/log_def.h>

#include <array>
#include <cstdio>
#include <string_view>
#include <utility>

namespace ibring::ucx {
namespace {

thread_local std::string* collector = nullptr;

ucs_log_func_rc_t collect(const char* /*file*/, unsigned /*line*/, const char* /*function*/,
                          ucs_log_level_t level, const ucs_log_component_config_t* /*component*/,
                          const char* format, va_list arguments) {
    if (collector == nullptr) {
        return UCS_LOG_FUNC_RC_CONTINUE;
    }
    // Some of the options that Worker sets belong to one UCX version, or to a transport that is absent.
    if (std::string_view(format).starts_with("invalid configuration")) {
        return UCS_LOG_FUNC_RC_STOP;
    }
    if (level != UCS_LOG_LEVEL_ERROR) {
        return UCS_LOG_FUNC_RC_CONTINUE;
    }
    if (collector->empty()) {
        std::array<char, 512> text{};
        std::vsnprintf(text.data(), text.size(), format, arguments);
        *collector = text.data();
    }
    return UCS_LOG_FUNC_RC_STOP;
}

} // namespace

Complaints::Complaints() : outer_(std::exchange(collector, &first_)) {}

Complaints::~Complaints() {
    collector = outer_;
}

std::string Complaints::explain(ucs_status_t status) const {
    return first_.empty() ? ucs_status_string(status) : first_;
}

LogHandler::LogHandler() {
    ucs_log_push_handler(collect);
}

LogHandler::~LogHandler() {
    ucs_log_pop_handler();
}

} // namespace ibring::ucx
