#include "tools/check/traits.hpp"

#include <algorithm>
#include <cstring>

namespace ibring::check {
namespace {

using verbs::VerbsFabric;

constexpr int repeats = 8;

double ns_since(Time start) {
    return static_cast<double>((VerbsFabric::now() - start).count());
}

void measure_registration(Traits& traits, Registrar& registrar, Rail rail) {
    std::vector<std::byte> memory(2 * mib, std::byte{1});
    RegistrationTimer timer{.clock = &std::chrono::steady_clock::now};
    for (int repeat = 0; repeat < repeats; ++repeat) {
        for (const std::size_t length : {16 * kib, 512 * kib, memory.size()}) {
            Registration made;
            const auto enrol = [&] {
                return registrar.register_memory(memory.data(), length, Access::local_write, only(rail),
                                                 made);
            };
            // A length that the locked-memory limit refuses gives no sample.
            if (timer.time(timer.registering, length, 1, enrol) == 0) {
                timer.time(timer.deregistering, length, 1, [&] {
                    registrar.deregister(made);
                    return 0;
                });
            }
        }
    }
    traits.registering = timer.registering.cost();
    traits.deregistering = timer.deregistering.cost();
}

double copy_gbits() {
    const std::vector<std::byte> from(4 * mib, std::byte{1});
    std::vector<std::byte> to(from.size());
    void* (*volatile const copy)(void*, const void*, std::size_t) = std::memcpy; // Or it is optimised away.
    double best = 0;
    for (int repeat = 0; repeat < repeats; ++repeat) {
        const Time start = VerbsFabric::now();
        copy(to.data(), from.data(), from.size());
        best = std::max(best, 8 * static_cast<double>(from.size()) / ns_since(start));
    }
    return best;
}

/// Whatever else runs disturbs one trial or another, so only losing them all counts.
bool inline_loses(Prober& prober, const Prober::Path& path, std::uint32_t length) {
    for (int trial = 0; trial < repeats; ++trial) {
        if (prober.write_round_trip_us(path, length, true) <=
            1.05 * prober.write_round_trip_us(path, length, false)) {
            return false;
        }
    }
    return true;
}

/// The largest size at which, and below which, an inline write is no slower than a fetched one.
std::uint32_t inline_crossing(Prober& prober, const Prober::Path& path) {
    const std::uint32_t most = std::min(path.link.max_inline, most_inline_tried);
    std::uint32_t pays = std::min(most, 64U); // Every header needs this much.
    while (pays < most && !inline_loses(prober, path, std::min(pays + 64, most))) {
        pays = std::min(pays + 64, most);
    }
    return pays;
}

} // namespace

void measure_traits(Traits& traits, Prober& prober, const Prober::Path& path) {
    traits.round_trip_us = prober.read_round_trip_us(path);
    prober.check_bytes(path);
    traits.gbits = prober.read_gbits(path);
    traits.inline_pays_up_to = inline_crossing(prober, path);
    traits.copy_gbits = copy_gbits();
    measure_registration(traits, prober.fabric().registrar(), path.link.route.local);
}

} // namespace ibring::check
