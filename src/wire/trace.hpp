// Records in words, for the verbose log and for errors.
#pragma once

#include "wire/records.hpp"

#include <string>
#include <string_view>

namespace ibring {

std::string_view name_of(wire::Kind kind);

/// "message seq=7 ack=3 credits=5 length=22 tag=65"
std::string describe(const wire::Header& header);

} // namespace ibring
