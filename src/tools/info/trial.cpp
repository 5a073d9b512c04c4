#include "tools/info/trial.hpp"

#include "engine/engine.hpp"
#include "fabric/verbs/fabric.hpp"

namespace ibring::info {
namespace {

class NoPeers : public Host {
public:
    std::optional<std::vector<std::byte>> card_of(PeerId /*peer*/) override { return std::nullopt; }
    std::string describe(PeerId /*peer*/) override { return "another rank"; }
    void peer_failed(Peer& /*peer*/, const Error& /*error*/) override {}
};

} // namespace

std::optional<Error> try_start(verbs::Discovery& discovery) try {
    const Log log;
    FabricAdapter fabric(verbs::start_fabric(discovery, log, 0));
    const Settings& settings = discovery.settings();
    Counters counters;
    PinnedMemory memory(fabric.registrar(), settings, counters, log, PinLimits::of(settings, 1, true).own(),
                        nullptr);
    NoPeers host;
    const Engine engine({fabric, memory, host, {}, settings, counters, log, 0});
    return std::nullopt;
} catch (const Error& error) {
    return error;
}

} // namespace ibring::info
