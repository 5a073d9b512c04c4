// What the hosts of a check tell each other.
#pragma once

#include "tools/check/results.hpp"

#include <span>

namespace ibring::check {

/// How a host's test memory is reached.
struct Card {
    std::vector<std::uint8_t> address; ///< The fabric's.
    std::vector<std::uint8_t> key;
    std::uint64_t memory = 0;
    std::uint32_t length = 0;
};

using Message = std::vector<std::uint8_t>;

/// For Host, Card and std::vector<Measurement>.
template <typename T>
Message encode(const T& value);

/// Every text in the result is printable. Empty if the message is malformed, as from another release.
template <typename T>
std::optional<T> decode(const Message& message);

} // namespace ibring::check
