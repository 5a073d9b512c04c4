// One rail's address handles for datagrams: a bounded cache that drops the one least lately used.
#pragma once

#include "fabric/verbs/connect/lookups.hpp"
#include "fabric/verbs/queues/hardware.hpp"

#include <list>
#include <unordered_map>

namespace ibring::verbs {

struct Destination {
    AddressHandle handle;
    std::uint32_t queue_pair = 0;
    std::uint32_t queue_key = 0;
    std::uint32_t longest = 0; ///< The peer's buffers take no more.
};

class Destinations {
public:
    /// The least is more than a send queue holds, so the handle that is dropped has no request left that
    /// names it.
    static constexpr std::size_t least_capacity = 130;
    static constexpr std::size_t most_capacity = 512;

    /// `share` is how many handles the device has for this rail.
    Destinations(const LocalPort& port, const Address& own, std::size_t share);

    [[nodiscard]] std::size_t size() const { return by_age_.size(); }

    /// Null if the peer cannot be sent so many bytes just now. `address` is read only on a miss.
    const Destination* find(PeerId peer, Bytes address, Route route, std::uint32_t length);
    /// Null if there is none.
    [[nodiscard]] const Destination* any() const {
        return by_age_.empty() ? nullptr : &by_age_.front().second;
    }

private:
    using Key = std::pair<PeerId, Rail>;
    struct Hash {
        std::size_t operator()(const Key& key) const { return key.first * max_rails + key.second; }
    };
    using Entries = std::list<std::pair<Key, Destination>>;

    const Destination* add(PeerId peer, Bytes address, Route route, std::uint32_t length);
    AddressHandle resolve(const Path& path);

    const LocalPort& port_;
    const Address& own_;
    std::size_t capacity_;
    std::uint32_t address_changes_ = 0; ///< The port's count when the handles in `by_key_` were made.
    Entries
        by_age_; ///< The latest first. Outdated ones stay until their turn, since a request may name them.
    std::unordered_map<Key, Entries::iterator, Hash> by_key_;
    /// These stall the program, and a datagram that cannot leave makes way for a link, so a dead host is left
    /// alone for longer each time.
    Lookups lookups_{std::chrono::minutes(2)};
};

} // namespace ibring::verbs
