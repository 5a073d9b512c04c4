// libFuzzer's way in, compiled once for each target.
#include "fuzz/targets.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    ibring::fuzz::IBRING_FUZZ_TARGET(std::as_bytes(std::span(data, size)));
    return 0;
}
