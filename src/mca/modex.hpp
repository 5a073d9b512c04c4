// What each process tells the others at start-up.
#pragma once

#include "ibring/fabric.hpp"

#include <optional>
#include <string>

namespace ibring::mca {

/// Every process that loads the plugin publishes one, because PMIx is slow to say that a value is missing.
struct Announcement {
    enum class Kind : char {
        card = 'C',    ///< `body` is the transport's card.
        absent = 'A',  ///< This process does not use ibring.
        refusal = 'R', ///< It was asked to and cannot; `body` is the reason.
    };
    Kind kind = Kind::absent;
    std::string host;
    std::string body;
    std::string port_trouble; ///< As in Job.

    [[nodiscard]] Bytes card() const { return std::as_bytes(std::span(body)); }
};

/// Throws Error.
void publish(const Announcement& announcement);

/// Empty if the peer has published nothing that this version can read.
std::optional<Announcement> announcement_of(PeerId peer);

} // namespace ibring::mca
