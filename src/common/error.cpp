#include "ibring/error.hpp"

#include <utility>

namespace ibring {

Error::Error(std::string device, std::string cause, std::string remedy)
    : std::runtime_error((device.empty() ? "" : device + ": ") + cause + ". Remedy: " + remedy + "."),
      device_(std::move(device)), cause_(std::move(cause)), remedy_(std::move(remedy)) {}

} // namespace ibring
