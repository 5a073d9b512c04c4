// Runs every target over its committed corpus, which includes the inputs of past findings.
#include "fuzz/targets.hpp"

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iterator>

namespace {

bool replay(const std::filesystem::path& folder, void (*target)(ibring::Bytes)) {
    std::size_t inputs = 0;
    for (const auto& entry : std::filesystem::directory_iterator(folder)) {
        std::fprintf(stderr, "%s\n", entry.path().c_str());
        std::ifstream file(entry.path(), std::ios::binary);
        const std::vector<char> input(std::istreambuf_iterator<char>(file), {});
        target(std::as_bytes(std::span(input)));
        ++inputs;
    }
    return inputs > 0;
}

} // namespace

int main() {
    bool all_had_inputs = true;
#define IBRING_REPLAY(name) all_had_inputs &= replay(IBRING_FUZZ_CORPUS "/" #name, ibring::fuzz::name);
    IBRING_FUZZ_TARGETS
    return all_had_inputs ? 0 : 1;
}
