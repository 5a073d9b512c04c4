#include "common/release.hpp"

namespace ibring {

std::string release_name() {
    return IBRING_RELEASE;
}

} // namespace ibring
