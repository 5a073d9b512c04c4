#include "fabric/verbs/connect/address.hpp"

#include "fabric/verbs/connect/codec.hpp"
#include "fabric/verbs/discovery/judgement.hpp"

#include <bit>
#include <cctype>

namespace ibring::verbs {
namespace {

constexpr std::uint8_t fabric_mark = 'V';
constexpr std::uint8_t ipv4_flag = 0x80;
constexpr std::uint8_t all_types = 7;

std::vector<Locator> locators_of(const Port& port, ConnectorChoice connector) {
    std::vector<Locator> locators;
    if (connector == ConnectorChoice::rdmacm) {
        for (const Subnet& subnet : routable_addresses(port)) {
            locators.push_back({subnet, Locator::bit(GidType::roce_v2)});
        }
    } else {
        for (const GidEntry& entry : port.preferred_gids) {
            auto known = std::ranges::find(locators, entry.subnet, &Locator::subnet);
            Locator& locator =
                known != locators.end() ? *known : locators.emplace_back(Locator{entry.subnet});
            locator.types |= Locator::bit(entry.type);
        }
    }
    locators.resize(std::min(locators.size(), max_locators));
    return locators;
}

std::uint8_t count(const auto& items) {
    return static_cast<std::uint8_t>(items.size());
}

/// The fields that only some ports have.
void optional_fields(auto& codec, auto& port, ConnectorChoice connector) {
    if (port.link_layer == LinkLayer::infiniband) {
        codec(port.lid, port.pkey, port.needs_grh);
    }
    if (connector == ConnectorChoice::ud) {
        codec(port.queue_pair, port.datagram_queue_pair);
    } else {
        codec(port.proof_address, port.proof_key);
    }
}

void locator_fields(auto& codec, auto& locator, bool ipv4, ConnectorChoice connector) {
    codec(locator.subnet.prefix, std::span(locator.subnet.address).subspan(ipv4 ? ipv4_offset / 8 : 0));
    if (connector == ConnectorChoice::rdmacm) {
        codec(locator.service);
    }
}

void require(bool condition, const char* complaint) {
    if (!condition) {
        throw Error("", std::string("a peer's verbs address is malformed: ") + complaint,
                    "install the same release of ibring on every host");
    }
}

PortAddress decode_port(Decoder& in, ConnectorChoice connector) {
    PortAddress port;
    std::uint8_t name_length = 0;
    std::uint8_t locators = 0;
    in(port.link_layer, port.megabits, port.mtu, name_length, locators);
    require(port.link_layer <= LinkLayer::iwarp, "unknown link layer");
    require(std::has_single_bit(port.mtu) && port.mtu >= smallest_mtu && port.mtu <= largest_mtu,
            "impossible MTU");
    require(locators >= 1 && locators <= max_locators, "wrong number of GIDs");
    port.name.resize(name_length);
    in(port.name);
    require(std::ranges::all_of(port.name, [](unsigned char c) { return std::isprint(c) != 0; }),
            "unprintable port name");
    optional_fields(in, port, connector);
    port.locators.resize(locators, Locator{{ipv4_base}});
    for (Locator& locator : port.locators) {
        std::uint8_t flags = 0;
        in(flags);
        locator.types = flags & all_types;
        locator_fields(in, locator, (flags & ipv4_flag) != 0, connector);
        require(locator.types != 0 && locator.subnet.prefix <= 128, "impossible GID");
    }
    return port;
}

} // namespace

std::uint16_t usable_mtu(std::uint32_t active, const Settings& profile) {
    const std::size_t most = profile.mtu != 0 ? profile.mtu : largest_mtu;
    return static_cast<std::uint16_t>(std::clamp<std::size_t>(active, smallest_mtu, most));
}

std::uint32_t Address::datagram_size() const {
    constexpr std::uint32_t most = 1024;
    return connector == ConnectorChoice::ud
               ? std::min<std::uint32_t>(most, std::ranges::min(ports, {}, &PortAddress::mtu).mtu)
               : 0;
}

Address describe(const Discovery& discovery, std::uint32_t host, const Gid& host_address) {
    Address address{.connector = discovery.connector, .host = host, .host_address = host_address};
    for (const PortIndex index : discovery.rails) {
        const Port& port = discovery.port(index);
        PortAddress& published =
            address.ports.emplace_back(PortAddress{port.name, port.link_layer, port.megabits,
                                                   usable_mtu(port.mtu, discovery.device(index).profile)});
        if (port.link_layer == LinkLayer::infiniband) {
            published.lid = port.lid;
            published.needs_grh = port.needs_grh;
            published.pkey = port.pkeys.at(port.pkey_index);
        }
        published.locators = locators_of(port, discovery.connector);
    }
    return address;
}

std::vector<std::byte> encode(const Address& address) {
    Encoder out;
    out(fabric_mark, static_cast<std::uint8_t>(address.connector), address.host, address.queue_key,
        address.host_address, address.liveness_port, count(address.ports));
    for (const PortAddress& port : address.ports) {
        out(port.link_layer, port.megabits, port.mtu, count(port.name), count(port.locators), port.name);
        optional_fields(out, port, address.connector);
        for (const Locator& locator : port.locators) {
            const bool ipv4 = is_ipv4(locator.subnet.address);
            out(static_cast<std::uint8_t>(locator.types | (ipv4 ? ipv4_flag : 0)));
            locator_fields(out, locator, ipv4, address.connector);
        }
    }
    return std::move(out.bytes);
}

std::optional<Address> decode_address(Bytes bytes) {
    require(!bytes.empty(), "it is empty");
    Decoder in(bytes);
    Address address;
    std::uint8_t mark = 0;
    std::uint8_t connector = 0;
    std::uint8_t ports = 0;
    in(mark, connector, address.host, address.queue_key, address.host_address, address.liveness_port, ports);
    if (mark != fabric_mark) {
        return std::nullopt;
    }
    address.connector = static_cast<ConnectorChoice>(connector);
    require(address.connector == ConnectorChoice::ud || address.connector == ConnectorChoice::rdmacm,
            "unknown connector");
    require(ports >= 1 && ports <= max_rails, "wrong number of ports");
    while (address.ports.size() < ports) {
        address.ports.push_back(decode_port(in, address.connector));
    }
    require(!in.overran() && in.rest().empty(), "wrong length");
    return address;
}

} // namespace ibring::verbs
