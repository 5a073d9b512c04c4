// What every part of the protocol is given to work with. It holds none of the protocol's state.
#pragma once

#include "ibring/any_fabric.hpp"
#include "ibring/counters.hpp"
#include "ibring/error.hpp"
#include "ibring/settings.hpp"
#include "memory/pinned_memory.hpp"
#include "protocol/host.hpp"

#include <fmt/core.h>

#include <cassert>
#include <random>

namespace ibring {

inline constexpr const char* report_a_defect =
    "check that every host runs the same ibring release; if so, this is a defect: please report it";
inline constexpr const char* check_the_path =
    "check that the peer is running, and the ports (ibring-info), cables and switches between the hosts";

/// How often a session with something outstanding is looked at.
inline constexpr Time tick_period = std::chrono::milliseconds(10);

struct Context {
    AnyFabric& fabric;
    PinnedMemory& memory;
    const Settings& settings;
    Counters& counters;
    const Log& log;
    const PeerId self;
    const Capabilities capabilities;
    std::mt19937_64 random; ///< Salts rings and mailboxes, names offers, and spreads retries.

    [[nodiscard]] bool traces_records() const { return log.shows(Verbosity::records); }
    [[nodiscard]] Bytes key_bytes(const RemoteKey& key) const { return {key.data(), capabilities.key_size}; }
    [[nodiscard]] std::size_t handle_size() const {
        return (offsetof(Handle, key) + capabilities.key_size + 7) / 8 * 8;
    }

    /// Between `span` and twice that, so that ranks which failed together do not try again together.
    Time spread(Time span) { return span + Time(random() % static_cast<std::uint64_t>(span.count() + 1)); }

    template <typename... Arguments>
    void trace(Verbosity level, const Peer& peer, fmt::format_string<Arguments...> format,
               Arguments&&... arguments) const {
        if (log.shows(level)) [[unlikely]] {
            write_trace(peer, format, fmt::make_format_args(arguments...));
        }
    }

private:
    [[gnu::cold]] void write_trace(const Peer& peer, fmt::string_view format, fmt::format_args values) const {
        log.write(
            fmt::format("rank {}: {}", static_cast<std::uint32_t>(peer.id), fmt::vformat(format, values)));
    }
};

} // namespace ibring
