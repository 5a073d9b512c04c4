// The measurements behind --tune.
#pragma once

#include "tools/check/prober.hpp"
#include "tools/check/tuning.hpp"

namespace ibring::check {

/// The most inline bytes that are tried. The fabric must have been started with room for them.
inline constexpr std::uint32_t most_inline_tried = 512;

/// Fills in the figures. Throws Error.
void measure_traits(Traits& traits, Prober& prober, const Prober::Path& path);

} // namespace ibring::check
