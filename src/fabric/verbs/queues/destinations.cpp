#include "fabric/verbs/queues/destinations.hpp"

#include <algorithm>

namespace ibring::verbs {

// The handshakes need a few too, and other programs may.
Destinations::Destinations(const LocalPort& port, const Address& own, std::size_t share)
    : port_(port), own_(own), capacity_(std::clamp(share / 4 * 3, least_capacity, most_capacity)) {}

const Destination* Destinations::find(PeerId peer, Bytes address, Route route, std::uint32_t length) {
    if (const std::uint32_t changes = port_.address_changes; changes != address_changes_) [[unlikely]] {
        address_changes_ = changes;
        by_key_.clear();
    }
    const Key key{peer, route.remote};
    if (by_key_.empty() || by_age_.front().first != key) {
        const auto found = by_key_.find(key);
        if (found == by_key_.end()) [[unlikely]] {
            return add(peer, address, route, length);
        }
        by_age_.splice(by_age_.begin(), by_age_, found->second);
    }
    const Destination& destination = by_age_.front().second;
    return length <= destination.longest ? &destination : nullptr;
}

[[gnu::noinline]] const Destination* Destinations::add(PeerId peer, Bytes address, Route route,
                                                       std::uint32_t length) {
    const std::optional<Address> theirs = decode_address(address);
    if (!theirs || length > theirs->datagram_size()) {
        return nullptr;
    }
    const std::vector<Path> paths = find_paths(own_, *theirs, route);
    AddressHandle handle = paths.empty() ? nullptr : resolve(paths.front());
    if (!handle) {
        return nullptr;
    }
    if (by_age_.size() == capacity_) {
        const auto entry = by_key_.find(by_age_.back().first);
        if (entry != by_key_.end() && entry->second == std::prev(by_age_.end())) {
            by_key_.erase(entry);
        }
        by_age_.pop_back();
    }
    const Key key{peer, route.remote};
    by_age_.emplace_front(key, Destination{std::move(handle), theirs->ports[route.remote].datagram_queue_pair,
                                           theirs->queue_key, theirs->datagram_size()});
    by_key_.emplace(key, by_age_.begin());
    return &by_age_.front().second;
}

AddressHandle Destinations::resolve(const Path& path) {
    try {
        return port_.make_address_handle(path, lookups_);
    } catch (const Error&) {
        return nullptr; // The protocol then asks for a link, whose handshake reports the cause.
    }
}

} // namespace ibring::verbs
