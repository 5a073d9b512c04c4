#include "memory/host/chunk_pool.hpp"

#include <cstring>
#include <map>

namespace ibring {

void PoolChunk::hand_back() {
    pages_.reset();
    if (ChunkPool* const pool = place_.release()) {
        pool->hand_back(place_.get_deleter().index);
    }
}

void PoolChunk::Retire::operator()(ChunkPool* pool) const {
    pool->clear(index, pool->segment_.places()[index], Segment::Place::State::retired);
}

// A child of fork may keep the file open for long after the job.
ChunkPool::~ChunkPool() {
    const auto places = segment_.places();
    for (std::size_t index = 0; index < places.size(); ++index) {
        if (const Place place = places[index]; place.is_free() && place.seat == segment_.own_seat()) {
            clear(index, place, Place::State::empty);
        }
    }
}

PoolChunk ChunkPool::take(std::size_t length, int node, Topology& topology) {
    ++counters_.pool_chunks_asked;
    const std::optional<Claim> claimed = length <= Segment::place_size ? claim(length, node) : std::nullopt;
    if (!claimed) {
        clear_places_of_dead(); // Their places stay lost, but their pages need not.
        return {};
    }
    const auto [index, before] = *claimed;
    PoolChunk chunk;
    chunk.pages_ = before.length() == length || make_room() ? segment_.map(index, length) : nullptr;
    if (!chunk.pages_) {
        segment_.places()[index] = before;
        return {};
    }
    topology.bind(chunk.data(), length, node);
    if (const int code = segment_.reserve(index, length)) {
        clear(index, segment_.places()[index], Place::State::empty);
        if (segment_.header().out_of_space.exchange(1) == 0) {
            note_(segment_.shortage(code));
        }
        return {};
    }
    std::memset(chunk.data(), 0, length);
    chunk.place_ = {this, {index}};
    ++counters_.pool_chunks_granted;
    counters_.pool_chunks_passed += before.is_free() && before.seat != segment_.own_seat() ? 1 : 0;
    return chunk;
}

void ChunkPool::review() {
    if (reviews_due_ == 0) {
        return;
    }
    --reviews_due_;
    const auto places = segment_.places();
    std::size_t idle = 0;
    for (const Place place : places) {
        idle += place.is_free() ? place.length() : 0;
    }
    for (std::size_t index = places.size(); index-- > 0;) {
        Place place = places[index];
        if (place.state == Place::State::idle && place.seat == segment_.own_seat()) {
            places[index].compare_exchange_strong(
                place, {Place::State::stale, place.seat, place.node, place.kibibytes});
        } else if (place.state == Place::State::stale &&
                   idle >= segment_.header().pool_minimum + place.length() &&
                   clear(index, place, Place::State::empty)) {
            idle -= place.length();
        }
    }
}

std::size_t ChunkPool::size() const {
    std::size_t bytes = 0;
    for (const Place place : segment_.places()) {
        bytes += place.length();
    }
    return bytes;
}

/// A round is repeated only if another rank has got its chunk.
std::optional<ChunkPool::Claim> ChunkPool::claim(std::size_t length, int node) {
    const Place mine{Place::State::taken, segment_.own_seat(), static_cast<std::int16_t>(node),
                     static_cast<std::uint16_t>(length / kib)};
    while (std::optional<Claim> found = best_fit(length, node)) {
        if (segment_.places()[found->index].compare_exchange_strong(found->before, mine)) {
            return found;
        }
    }
    return std::nullopt;
}

/// The longest free chunk on the node that is not too long, and otherwise an empty place.
std::optional<ChunkPool::Claim> ChunkPool::best_fit(std::size_t length, int node) const {
    const auto places = segment_.places();
    std::optional<Claim> best;
    for (std::size_t index = 0; index < places.size() && (!best || best->before.length() != length);
         ++index) {
        const Place place = places[index];
        const bool fits = place.state == Place::State::empty ||
                          (place.is_free() && place.node == node && place.length() <= length);
        if (fits && (!best || place.length() > best->before.length())) {
            best = {index, place};
        }
    }
    return best;
}

/// Follows a claim, which `size` counts already. So two ranks cannot both take the last of the room.
bool ChunkPool::make_room() {
    const std::size_t maximum = segment_.header().pool_maximum;
    std::size_t bytes = size();
    if (bytes > maximum) {
        clear_places_of_dead();
        bytes = size();
    }
    const auto places = segment_.places();
    for (std::size_t index = 0; index < places.size() && bytes > maximum; ++index) {
        if (const Place place = places[index]; place.is_free() && clear(index, place, Place::State::empty)) {
            bytes = size();
        }
    }
    if (bytes <= maximum) {
        counters_.pool_peak = std::max<std::uint64_t>(counters_.pool_peak, bytes);
    }
    return bytes <= maximum;
}

void ChunkPool::hand_back(std::size_t index) {
    Place place = segment_.places()[index];
    place.state = Place::State::idle;
    segment_.places()[index] = place;
    reviews_due_ = 2;
    ++counters_.pool_chunks_returned;
}

bool ChunkPool::clear(std::size_t index, Place seen, Place::State after) {
    std::atomic<Place>& place = segment_.places()[index];
    if (!place.compare_exchange_strong(seen, {Place::State::taken, segment_.own_seat(), 0, seen.kibibytes})) {
        return false;
    }
    segment_.discard(index);
    place = Place{.state = after};
    return true;
}

// A dead rank's registrations end after its sign of life does, and much later if a child of it has the device
// open. Until then a peer's bytes may land in its pages, so their places are never used again.
void ChunkPool::clear_places_of_dead() {
    const auto places = segment_.places();
    std::map<std::size_t, bool> gone;
    for (std::size_t index = 0; index < places.size(); ++index) {
        const Place place = places[index];
        if (place.state != Place::State::taken) {
            continue;
        }
        if (!gone.contains(place.seat)) {
            gone[place.seat] = segment_.is_gone(place.seat);
        }
        if (gone[place.seat]) {
            clear(index, place, Place::State::retired);
        }
    }
}

} // namespace ibring
