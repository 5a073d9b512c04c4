#include "memory/registration_cost.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <span>

namespace ibring {
namespace {

/// Between sizes that lie closer, the slope would be lost in the noise of the fixed part.
constexpr double least_span = 128 * 1024;
/// One slow call must not set the slope, or nothing that large would be registered, and timed, again.
constexpr std::uint64_t least_samples = 3;

} // namespace

void CostEstimate::add(std::size_t length, double ns) {
    SizeClass& sizes = classes_[std::min<std::size_t>(std::bit_width(length >> 13), classes_.size() - 1)];
    sizes.latest[sizes.count % sizes.latest.size()] = {static_cast<double>(length), ns};
    ++sizes.count;
    const auto samples =
        std::span(sizes.latest).first(std::min<std::size_t>(sizes.count, sizes.latest.size()));
    sizes.quickest = std::ranges::min(samples, {}, &Sample::ns);
    fit();
}

void CostEstimate::fit() {
    const Sample* base = nullptr; // The quickest call of all.
    for (const SizeClass& sizes : classes_) {
        if (sizes.count != 0 && (base == nullptr || sizes.quickest.ns < base->ns)) {
            base = &sizes.quickest;
        }
    }
    constexpr double unknown = std::numeric_limits<double>::infinity();
    double slope = unknown;
    for (const SizeClass& sizes : classes_) {
        const double span = sizes.quickest.length - base->length;
        if (sizes.count >= least_samples && span >= least_span) {
            slope = std::min(slope, (sizes.quickest.ns - base->ns) / span);
        }
    }
    if (slope != unknown) {
        cost_.ns_per_byte = slope;
    }
    cost_.ns_per_byte = std::min(cost_.ns_per_byte, base->ns / std::max(base->length, 1.0));
    cost_.fixed_ns = base->ns - cost_.ns_per_byte * base->length;
}

} // namespace ibring
