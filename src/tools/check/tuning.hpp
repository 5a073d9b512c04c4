// From what was measured of an adapter to its section of a device file.
#pragma once

#include "memory/registration_cost.hpp"

#include <string>
#include <vector>

namespace ibring::check {

struct Traits {
    std::uint32_t vendor = 0;
    std::uint32_t part = 0;
    std::string driver;
    std::string port; ///< Where it was measured.
    double gbits = 0;
    double round_trip_us = 0;
    double copy_gbits = 0;
    LinearCost registering;
    LinearCost deregistering;
    std::uint32_t inline_pays_up_to = 0;
};

std::size_t best_chunk_size(const Traits& traits);
std::size_t best_ring_size(const Traits& traits);

std::string as_device_file(const std::vector<Traits>& adapters, const std::string& host);

} // namespace ibring::check
