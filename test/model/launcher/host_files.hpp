// What a modelled host has in /sys, /dev and /proc.
#pragma once

#include "subnet/port.hpp"

#include <filesystem>

namespace model {

bool has_far_device(const Ports& ports);

/// Writes one tree for each host under `folder`.
void write_host_files(const std::filesystem::path& folder, const Ports& ports);

} // namespace model
