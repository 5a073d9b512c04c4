// Runs every target over its committed corpus, which includes the inputs of past findings.
#include "fabric/verbs/connect/message.hpp"
#include "fuzz/targets.hpp"
#include "wire/card.hpp"

#include <cstdio>
#include <filesystem>
#include <fstream>

namespace {

std::vector<std::byte> contents(const std::filesystem::path& path) {
    std::vector<std::byte> bytes(std::filesystem::file_size(path));
    std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes));
    return bytes;
}

bool replay(const std::filesystem::path& folder, void (*target)(ibring::Bytes)) {
    std::size_t inputs = 0;
    for (const auto& entry : std::filesystem::directory_iterator(folder)) {
        std::fprintf(stderr, "%s\n", entry.path().c_str());
        target(contents(entry.path()));
        ++inputs;
    }
    return inputs > 0;
}

/// A seed in an outdated format leaves its fuzzer to guess the present one. The parsers throw if they refuse.
bool seeds_are_current(const std::filesystem::path& corpus) {
    using namespace ibring;
    read_card(contents(corpus / "card/two-ports"), {}, [] { return std::string("a seed"); });
    for (const char* name : {"infiniband", "iwarp", "roce"}) {
        const auto pair = contents(corpus / "verbs_address" / name);
        if (!verbs::decode_address(Bytes(pair).subspan(1, std::to_integer<std::size_t>(pair.at(0))))) {
            return false;
        }
    }
    const auto datagram = verbs::decode_datagram(contents(corpus / "handshake/datagram"));
    return datagram && datagram->message.version == wire_version;
}

} // namespace

int main() {
    bool all_had_inputs = true;
#define IBRING_REPLAY(name) all_had_inputs &= replay(IBRING_FUZZ_CORPUS "/" #name, ibring::fuzz::name);
    IBRING_FUZZ_TARGETS
    return all_had_inputs && seeds_are_current(IBRING_FUZZ_CORPUS) ? 0 : 1;
}
