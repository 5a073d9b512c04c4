// The parsers that need no transport. Beyond not crashing, what they accept must survive a round trip.
#include "common/text.hpp"
#include "config/device_table.hpp"
#include "config/parameters.hpp"
#include "fabric/verbs/connect/message.hpp"
#include "fuzz/targets.hpp"
#include "sim/fabric/check.hpp"

#ifdef IBRING_FUZZ_UCX
#include "fabric/ucx/wire.hpp"
#endif

#include <algorithm>

namespace ibring::fuzz {
namespace {

using sim::require;

std::string_view as_text(Bytes input) {
    return {reinterpret_cast<const char*>(input.data()), input.size()};
}

void require_explained(const Error& error) {
    require(!error.cause().empty() && !error.remedy().empty(), "an error lacks its cause or its remedy");
}

void pair_up(const verbs::Address& own, const verbs::Address& peer) {
    const std::vector<Route> routes = verbs::find_routes(own, peer);
    const std::vector<Route> mirrored = verbs::find_routes(peer, own);
    require(routes.size() <= max_rails && routes.size() == mirrored.size(),
            "the ends count routes differently");
    for (const Route& route : routes) {
        require(route.local < own.ports.size() && route.remote < peer.ports.size(), "a route names no port");
        require(route.megabits > 0, "a route has no speed");
        require(std::ranges::any_of(
                    mirrored,
                    [&](Route other) { return other.local == route.remote && other.remote == route.local; }),
                "only one end finds a route");
        require(!verbs::find_paths(own, peer, route).empty(), "a route has no path");
    }
}

} // namespace

/// A length byte, this process's address of that length, and the peer's.
void verbs_address(Bytes input) {
    if (input.empty()) {
        return;
    }
    const std::size_t cut = std::min(std::to_integer<std::size_t>(input[0]), input.size() - 1);
    try {
        const auto peer = verbs::decode_address(input.subspan(1 + cut));
        require(!peer || verbs::decode_address(verbs::encode(*peer)) == peer,
                "an address changed on its way");
        const auto own = verbs::decode_address(input.subspan(1, cut));
        if (own && peer) {
            pair_up(*own, *peer);
        }
    } catch (const Error& error) {
        require_explained(error);
    }
}

void handshake(Bytes input) {
    if (const auto message = verbs::decode_message(input)) {
        require(verbs::decode_message(verbs::encode(*message)) == message, "a handshake changed on its way");
    }
    if (const auto datagram = verbs::decode_datagram(input)) {
        require(verbs::decode_datagram(verbs::encode(*datagram)) == datagram,
                "a datagram changed on its way");
    }
}

#ifdef IBRING_FUZZ_UCX
void ucx_wire(Bytes input) {
    const auto inside = [input](Bytes part) {
        return part.empty() || (part.data() >= input.data() && &part.back() <= &input.back());
    };
    if (const auto address = ucx::decode_address(input)) {
        require(inside(address->worker), "a worker address reaches outside its bytes");
    }
    if (const auto key = ucx::decode_key(input)) {
        require(inside(key->packed), "a packed key reaches outside its bytes");
    }

    // A fuzzer cannot guess a checksum, so the input also travels as the content of a sound key.
    const ucx::Key key{.window = {.length = input.size()}, .packed = input};
    if (!input.empty() && ucx::encoded_size(key) <= max_key_size) {
        RemoteKey wire{};
        ucx::encode(key, wire);
        const auto decoded = ucx::decode_key(wire);
        require(decoded && std::ranges::equal(decoded->packed, input), "a key changed on its way");
    }
}
#endif

/// Lines of NAME=VALUE.
void parameters(Bytes input) {
    Settings settings;
    ParameterNames given;
    try {
        for (const std::string_view line : split(as_text(input), '\n')) {
            const std::string_view name = line.substr(0, line.find('='));
            set_parameter(settings, name, line.substr(std::min(name.size() + 1, line.size())));
            const Parameter& parameter = *find_parameter(name);
            given.emplace(parameter.name);

            const std::string shown = parameter.syntax.format(settings);
            Settings again;
            require(parameter.syntax.parse(again, shown) && parameter.syntax.format(again) == shown,
                    "{} does not accept its own value '{}'", parameter.name, shown);
        }
        reconcile(settings, given);
        validate(settings);
    } catch (const Error& error) {
        require_explained(error);
    }
}

void device_file(Bytes input) {
    try {
        DeviceTable table;
        table.add(as_text(input), "input");
        for (const DeviceIdentity& device :
             {DeviceIdentity::ucx(), DeviceIdentity{0x15b3, 4099, "mlx5_core"}}) {
            Settings settings;
            table.apply(settings, device, {"ring_size"});
            require(settings.ring_size == Settings{}.ring_size, "the table overrode the user");
        }
    } catch (const Error& error) {
        require_explained(error);
        require(error.cause().find("input") != std::string::npos, "an error does not name the file");
    }
}

} // namespace ibring::fuzz
