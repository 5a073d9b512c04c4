#include "protocol/stream/lanes.hpp"

#include <cassert>

namespace ibring {
namespace {

/// Further ahead than any ring or window allows.
constexpr std::int64_t farthest_early = 1 << 18;

} // namespace

StoredRecord::StoredRecord(wire::Kind its_kind, std::uint8_t its_tag, const Payload& payload, SentCopy sent)
    : kind(its_kind), tag(its_tag), bytes_(std::move(sent)) {
    if (!bytes_.buffer) {
        heap_ = std::make_unique_for_overwrite<std::byte[]>(payload.size());
        payload.copy_to(heap_.get());
        bytes_.payload = {heap_.get(), payload.size()};
    }
}

void Outbound::retain(StoredRecord record) {
    if (record.sequence < landed_ || record.sequence >= next_) {
        return; // In a mapped ring, the peer could have changed the number.
    }
    auto place = retained_.end();
    while (place != retained_.begin() && std::prev(place)->sequence > record.sequence) {
        --place;
    }
    retained_.insert(place, std::move(record));
}

bool Outbound::note_landed(std::uint32_t low_half) {
    if (!advance(landed_, low_half)) {
        return false;
    }
    drop_landed();
    return true;
}

bool Outbound::note_released(std::uint32_t low_half) {
    if (!advance(released_, low_half)) {
        return false;
    }
    landed_ = std::max(landed_, released_);
    drop_landed();
    return true;
}

void Outbound::discard() {
    landed_ = released_ = next_;
    drop_landed();
}

bool Outbound::advance(std::uint64_t& mark, std::uint32_t low_half) const {
    const std::uint32_t gained = low_half - static_cast<std::uint32_t>(mark);
    if (gained == 0 || gained > next_ - mark) {
        return false;
    }
    mark += gained;
    return true;
}

void Outbound::drop_landed() {
    assert(released_ <= landed_ && landed_ <= next_);
    while (!retained_.empty() && retained_.front().sequence < landed_) {
        if (replay_ == retained_.begin()) {
            ++replay_;
        }
        retained_.pop_front();
    }
}

std::uint64_t Inbound::received() {
    received_ = std::max(received_, next_);
    while (has_kept() && kept_.contains(received_)) {
        ++received_;
    }
    return received_;
}

Inbound::Place Inbound::place_of(std::uint32_t sequence) const {
    const auto ahead = static_cast<std::int32_t>(sequence - static_cast<std::uint32_t>(next_));
    if (ahead <= 0) {
        return ahead == 0 ? Place::next : Place::duplicate;
    }
    return ahead < farthest_early ? Place::early : Place::impossible;
}

bool Inbound::keep(std::uint32_t sequence, const RecordView& record, Path path) {
    const Place place = place_of(sequence);
    if (place == Place::duplicate || place == Place::impossible) {
        return false;
    }
    const auto [entry, is_new] = kept_.try_emplace(wire::widen(sequence, next_), record.header.kind,
                                                   record.header.tag, Payload{record.payload});
    entry->second.path = path;
    return is_new;
}

std::optional<StoredRecord> Inbound::take_kept() {
    while (has_next_kept()) {
        auto node = kept_.extract(kept_.begin());
        if (node.key() == next_) {
            return std::move(node.mapped());
        }
    }
    return std::nullopt;
}

} // namespace ibring
