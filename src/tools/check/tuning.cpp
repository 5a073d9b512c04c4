#include "tools/check/tuning.hpp"

#include "common/printable.hpp"
#include "common/text.hpp"
#include "ibring/settings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

namespace ibring::check {
namespace {

double wire_ns(const Traits& traits, std::size_t length) {
    return 8 * static_cast<double>(length) / traits.gbits;
}

/// A fresh buffer: the first chunk is registered before anything moves, and the last is deregistered after.
/// In between, the slower of the CPU and the wire sets the pace.
double pipeline_ns(const Traits& traits, std::size_t length, std::size_t chunk) {
    chunk = std::min(chunk, length);
    const double cpu = traits.registering.ns(chunk) + traits.deregistering.ns(chunk);
    const double wire = wire_ns(traits, chunk);
    const std::size_t further_chunks = length / chunk - 1;
    return cpu + wire + static_cast<double>(further_chunks) * std::max(cpu, wire);
}

} // namespace

std::size_t best_chunk_size(const Traits& traits) {
    const auto badness = [&](std::size_t chunk) {
        double sum = 0;
        for (const std::size_t length : {mib, 8 * mib, 64 * mib}) {
            sum += pipeline_ns(traits, length, chunk) / wire_ns(traits, length);
        }
        return sum;
    };
    // Each chunk also costs a request and a grant, which this leaves out. So a near tie goes to the default.
    const std::size_t best = std::ranges::min({256 * kib, 512 * kib, mib, 2 * mib, 4 * mib}, {}, badness);
    const std::size_t usual = Settings().chunk_size;
    return badness(best) < 0.95 * badness(usual) ? best : usual;
}

std::size_t best_ring_size(const Traits& traits) {
    // Space comes back in batches and a round trip late, so a ring must hold several round trips of the wire.
    const auto in_flight = static_cast<std::size_t>(traits.gbits / 8 * traits.round_trip_us * 1000);
    const std::size_t usual = Settings().ring_size;
    return std::clamp(std::bit_ceil(4 * in_flight), usual, 4 * usual);
}

std::string as_device_file(const std::vector<Traits>& adapters, const std::string& host) {
    std::string text =
        fmt::format("# Measured by ibring-check {} on {}.\n"
                    "# Install this as /etc/ibring/devices.ini, or name it in btl_ibring_device_file.\n",
                    IBRING_VERSION, printable(host));
    for (const Traits& traits : adapters) {
        text += fmt::format("\n[Vendor {0:#06x} part {1}, as measured]\nvendor = {0:#06x}\npart = {1}\n",
                            traits.vendor, traits.part);
        if (!traits.driver.empty()) {
            text += fmt::format("driver = {}\n", printable(traits.driver));
        }
        text += fmt::format(
            "# {} reads at {:.3g} Gb/s, with a round trip of {:.2f} us. A CPU copies at {:.3g} Gb/s.\n",
            printable(traits.port), traits.gbits, traits.round_trip_us, traits.copy_gbits);
        for (const auto& [verb, cost] :
             {std::pair("Registering", traits.registering), {"Deregistering", traits.deregistering}}) {
            text += fmt::format("# {} takes {:.1f} us and {:.1f} us for each MiB.\n", verb,
                                cost.fixed_ns / 1e3, cost.ns_per_byte * mib / 1e3);
        }
        text += fmt::format("max_inline = {}\nring_size = {}\nchunk_size = {}\n", traits.inline_pays_up_to,
                            format_size(best_ring_size(traits)), format_size(best_chunk_size(traits)));
    }
    return text;
}

} // namespace ibring::check
