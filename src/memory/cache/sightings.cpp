#include "memory/cache/sightings.hpp"

#include "ibring/settings.hpp"

#include <algorithm>

namespace ibring {
namespace {

/// A buffer that was used this often before its pages changed has repaid the watch.
constexpr std::uint32_t uses_that_repay = 4;

/// A vain try costs some tens of microseconds, which is nothing beside moving this many bytes.
constexpr std::size_t bytes_between_tries = 16 * mib;
constexpr std::size_t most_uses_between_tries = 64;

} // namespace

bool Sightings::is_due(AddressRange range) {
    const auto [found, is_new] = by_address_.try_emplace(range.begin);
    if (is_new) {
        found->second = by_age_.insert(by_age_.end(), Buffer{range});
        if (by_age_.size() > std::max<std::size_t>(capacity_, 1)) {
            by_address_.erase(by_age_.front().range.begin);
            by_age_.pop_front();
        }
    } else {
        by_age_.splice(by_age_.end(), by_age_, found->second);
    }
    Buffer& buffer = by_age_.back();
    buffer.range.end = range.end;
    return buffer.state != State::watched && buffer.wait == 0;
}

Sighting Sightings::count_latest() {
    Buffer& buffer = by_age_.back();
    if (buffer.state != State::watched) {
        --buffer.wait;
        return {buffer.state == State::refused ? Sighting::Kind::uncacheable : Sighting::Kind::fresh};
    }
    const std::uint32_t earlier = buffer.uses;
    buffer.uses += earlier < UINT32_MAX ? 1 : 0;
    return {earlier == 0 ? Sighting::Kind::fresh : Sighting::Kind::seen, earlier};
}

Sighting Sightings::begin_watching(bool watched) {
    Buffer& buffer = by_age_.back();
    if (watched) {
        buffer.state = State::watched;
        // An address with a clean record is presumed to have kept its pages since its one unwatched use.
        buffer.uses = buffer.setbacks == 0 ? 1 : 0;
    } else {
        set_back(buffer, State::refused);
    }
    return count_latest();
}

void Sightings::set_back(Buffer& buffer, State state) {
    const std::size_t longest =
        std::clamp<std::size_t>(bytes_between_tries / buffer.range.size(), 1, most_uses_between_tries);
    buffer.state = state;
    buffer.wait = static_cast<std::uint32_t>(std::min(std::size_t{1} << buffer.setbacks, longest));
    buffer.setbacks += buffer.wait < longest || buffer.setbacks == 0 ? 1 : 0;
}

void Sightings::pages_changed(AddressRange pages) {
    for (Buffer& buffer : by_age_) {
        if (buffer.state != State::watched || !buffer.range.overlaps(pages)) {
            continue;
        }
        if (buffer.uses >= uses_that_repay) {
            buffer = {buffer.range};
        } else {
            set_back(buffer, State::waiting);
        }
    }
}

void Sightings::evicted(AddressRange range) {
    if (const auto found = by_address_.find(range.begin); found != by_address_.end()) {
        *found->second = {range};
    }
}

} // namespace ibring
