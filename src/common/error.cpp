#include "ibring/error.hpp"

#include <utility>

namespace ibring {
namespace {

std::string on_device(const std::string& device, const std::string& cause) {
    return device.empty() ? cause : device + ": " + cause;
}

} // namespace

Error::Error(std::string device, std::string cause, std::string remedy)
    : std::runtime_error(on_device(device, cause) + ". Remedy: " + remedy + "."), device_(std::move(device)),
      cause_(std::move(cause)), remedy_(std::move(remedy)) {}

std::string Error::device_and_cause() const {
    return on_device(device_, cause_);
}

} // namespace ibring
