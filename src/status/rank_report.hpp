// What a running rank tells ibring-status.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace ibring::status {

/// Times are in milliseconds, and peers are PeerIds.
struct RankReport {
    struct Rail {
        std::string port;
        std::string state; ///< up or down.
    };

    struct Link {
        std::uint64_t peer = 0;
        std::string port;
        std::string state; ///< opening, open, degraded, draining or closing.
    };

    /// Something of this rank's that cannot end until a peer acts.
    struct Wait {
        static constexpr std::uint64_t anyone = UINT64_MAX;

        std::uint64_t peer = anyone;
        std::string host;       ///< The peer's, if known.
        std::string what;       ///< "a message with tag 7"
        std::uint64_t name = 0; ///< Equal in two reports if it is the same wait.
        std::uint64_t age = 0;  ///< As far as the rank knows; a receive does not record when it was posted.
    };

    std::string release;
    std::string host;
    std::string program;
    std::uint64_t clock = 0;  ///< CLOCK_MONOTONIC when the report was made.
    std::uint64_t passes = 0; ///< Changes whenever the program polls, as it does while it waits in MPI.
    std::uint64_t away = 0;   ///< Since it last did.
    std::uint64_t quiet = 0;  ///< Since ibring last moved anything of the program's.
    std::uint64_t peers = 0;  ///< That it is talking to.
    std::map<std::string, std::uint64_t> counters;
    std::vector<Rail> rails;
    std::vector<Link> links;
    std::vector<Wait> waits;

    /// Longer lists are cut, so that a report fits a socket's buffer and its rank never waits to send it.
    static constexpr std::size_t most_links = 1024;
    static constexpr std::size_t most_waits = 64;
};

/// Lines of fields with tabs between them.
std::string encode(const RankReport& report);

/// The report, with printable texts; or else what is wrong with it, as a clause.
std::variant<RankReport, std::string> decode(std::string_view text);

} // namespace ibring::status
