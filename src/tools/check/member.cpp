#include "tools/check/member.hpp"

#include "common/release.hpp"
#include "tools/units.hpp"

#include <fmt/format.h>
#include <sys/utsname.h>

#include <algorithm>

namespace ibring::check {
namespace {

std::string in_words(const Error& error) {
    return error.device_and_cause() + (error.remedy().empty() ? "" : "; " + error.remedy());
}

Host describe(const info::Findings& findings) {
    utsname system{};
    uname(&system);
    const auto& limit = findings.locked_memory_limit;
    Host host{findings.host,
              {{"release", release_name()},
               {"Open MPI", findings.open_mpi.listing.version},
               {"kernel", system.release},
               {"cache mode", std::string(to_string(findings.watch.mode))},
               {"locked-memory limit", limit ? tools::size_text(*limit) : "unlimited"}}};
    for (const Error& error : findings.obstacles()) {
        host.troubles.push_back(in_words(error));
    }
    for (const Error& warning : findings.warnings) {
        host.troubles.push_back(in_words(warning));
    }
    return host;
}

} // namespace

Member::Member(Team& team, info::Findings findings, Time duration) : team_(team), host_(describe(findings)) {
    if (findings.discovery.rails.empty() || !findings.errors.empty() || findings.start_failure) {
        return;
    }
    discovery_ = std::move(findings.discovery);
    try {
        prober_ = std::make_unique<Prober>(discovery_, team.index(), duration);
    } catch (const Error& error) {
        host_.troubles.push_back(in_words(error));
        return;
    }
    team_.while_waiting([this] { prober_->serve(); });
    for (const verbs::Device& device : discovery_.devices) {
        for (const verbs::Port& port : device.ports) {
            if (port.problem || !port.unused_because.empty()) {
                host_.idle_ports[port.name] = port.problem ? port.problem->cause : port.unused_because;
            }
        }
    }
    const Settings defaults;
    for (const Parameter& parameter : parameters()) {
        const std::string value = parameter.syntax.format(discovery_.settings());
        if (value != parameter.syntax.format(defaults)) {
            host_.settings[fmt::format("btl_ibring_{}", parameter.name)] = value;
        }
    }
    for (const verbs::PortIndex rail : discovery_.rails) {
        const verbs::Port& port = discovery_.port(rail);
        host_.ports.push_back({port.name, port.megabits, port.mtu, discovery_.device(rail).firmware});
        counters_at_start_.push_back(tools::read_port_counters(port.name));
    }
}

Host Member::host() const {
    Host host = host_;
    for (std::size_t rail = 0; rail < host.ports.size(); ++rail) {
        host.ports[rail].errors =
            tools::rise(counters_at_start_[rail], tools::read_port_counters(host.ports[rail].name));
    }
    return host;
}

Card Member::swap_cards(std::size_t partner) {
    const bool first = team_.index() < partner;
    const Message ours = encode(prober_->card());
    if (first) {
        team_.send(partner, ours);
    }
    const Message theirs = team_.receive(partner);
    if (!first) {
        team_.send(partner, ours);
    }
    return decode<Card>(theirs).value_or(Card{});
}

std::vector<Measurement> Member::meet(std::size_t partner) {
    const Card card = swap_cards(partner);
    std::vector<Measurement> paths;
    if (team_.index() < partner) {
        paths = lead(partner, card);
        team_.send(partner, {});
    } else {
        follow(partner, card);
    }
    prober_->close_links();
    return paths;
}

/// Measures each path, and then names it to the partner, which measures the other way.
std::vector<Measurement> Member::lead(std::size_t partner, const Card& card) {
    std::vector<Route> routes;
    std::string why_none = "they have no ports on a common subnet or partition";
    try {
        routes = prober_->fabric().routes(bytes_of(card.address));
    } catch (const Error& error) {
        why_none = in_words(error);
    }
    if (routes.empty()) {
        return {{.reader = team_.index(), .source = partner, .fault = why_none}};
    }
    std::vector<Measurement> paths;
    for (const Route route : routes) {
        if (route.spare) {
            continue;
        }
        Measurement there = measure(partner, card, route);
        Measurement back = there;
        if (there.gbits > 0) {
            team_.send(partner, {route.remote, route.local});
            const auto answer = decode<std::vector<Measurement>>(team_.receive(partner));
            back = answer && answer->size() == 1 ? answer->front()
                                                 : Measurement{.fault = "the partner's answer is malformed"};
        } else {
            back.fault = there.fault += crossing(partner, card, route, routes);
        }
        std::tie(back.reader, back.reader_port) = std::tie(there.source, there.source_port);
        std::tie(back.source, back.source_port) = std::tie(there.reader, there.reader_port);
        paths.insert(paths.end(), {there, back});
    }
    return paths;
}

void Member::follow(std::size_t partner, const Card& card) {
    for (Message route = team_.receive(partner); route.size() == 2; route = team_.receive(partner)) {
        team_.send(partner, encode(std::vector{measure(partner, card, {route[0], route[1]})}));
    }
}

Measurement Member::measure(std::size_t partner, const Card& card, Route route) {
    Measurement result{team_.index(), partner, prober_->fabric().rail_name(route.local),
                       verbs::VerbsFabric::remote_rail_name(bytes_of(card.address), route.remote)};
    try {
        const Prober::Path path = prober_->reach(partner, card, route);
        if (path.link.traits.degraded) {
            result.fault = "it drops packets of the ports' full size; give every switch port on the way the "
                           "hosts' MTU (jumbo frames)";
        }
        const double latency_us = prober_->read_round_trip_us(path);
        prober_->check_bytes(path);
        result.gbits = prober_->read_gbits(path);
        result.latency_us = latency_us;
    } catch (const Error& error) {
        result.fault = in_words(error);
    }
    return result;
}

/// A clause for the fault, if this port reaches another of the partner's than the one that it should.
std::string Member::crossing(std::size_t partner, const Card& card, Route failed,
                             const std::vector<Route>& routes) {
    for (const Route spare : routes) {
        if (spare.spare && spare.local == failed.local) {
            if (const Measurement other = measure(partner, card, spare); other.gbits > 0) {
                return fmt::format("; but {} reaches {}, so cables may be crossed", other.reader_port,
                                   other.source_port);
            }
        }
    }
    return "";
}

std::vector<Traits> Member::tune(std::size_t partner) {
    const Card card = swap_cards(partner);
    std::vector<Traits> kinds;
    for (const Route route : prober_->fabric().routes(bytes_of(card.address))) {
        const verbs::Device& device = discovery_.device(discovery_.rails.at(route.local));
        const bool known = std::ranges::any_of(kinds, [&](const Traits& kind) {
            return kind.vendor == device.vendor && kind.part == device.part && kind.driver == device.driver;
        });
        if (!known && !route.spare) {
            Traits traits{device.vendor, device.part, device.driver,
                          prober_->fabric().rail_name(route.local)};
            measure_traits(traits, *prober_, prober_->reach(partner, card, route));
            kinds.push_back(traits);
        }
    }
    team_.send(partner, {});
    prober_->close_links();
    return kinds;
}

void Member::assist_tuning(std::size_t partner) {
    swap_cards(partner);
    // Short writes are timed next, and a software device places them only as fast as it is polled.
    team_.while_waiting([this] {
        for (const Time end = verbs::VerbsFabric::now() + std::chrono::milliseconds(5);
             verbs::VerbsFabric::now() < end;) {
            prober_->serve();
        }
    });
    team_.receive(partner);
    prober_->close_links();
}

} // namespace ibring::check
