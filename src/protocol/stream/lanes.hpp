// The two ends of a lane: a numbered sequence of records that arrive once and in order, whatever the channels
// lose, repeat or reorder.
#pragma once

#include "protocol/channel/channel.hpp"

#include <list>
#include <map>
#include <optional>

namespace ibring {

enum class Path : std::uint8_t { ring, queue };

/// A record outside any ring or receive queue: waiting to leave, kept for a replay, or not yet deliverable.
class StoredRecord {
public:
    /// Copies the payload, unless `sent` has it already.
    StoredRecord(wire::Kind its_kind, std::uint8_t its_tag, const Payload& payload, SentCopy sent = {});

    [[nodiscard]] Bytes payload() const { return bytes_.payload; }

    std::uint64_t sequence = 0;
    wire::Kind kind;
    std::uint8_t tag;
    Path path = Path::queue; ///< By which it arrived.

private:
    SentCopy bytes_;
    std::unique_ptr<std::byte[]> heap_;
};

/// Records before `landed` are safe at the peer. Those before `released` have been delivered there too.
class Outbound {
public:
    Outbound(std::uint64_t next, std::uint64_t released)
        : next_(next), landed_(next), released_(released), replay_(retained_.end()) {}
    Outbound(const Outbound&) = delete;
    Outbound& operator=(const Outbound&) = delete;

    [[nodiscard]] std::uint64_t next() const { return next_; }
    [[nodiscard]] std::uint64_t landed() const { return landed_; }
    [[nodiscard]] std::uint64_t released() const { return released_; }
    [[nodiscard]] const std::list<StoredRecord>& retained() const { return retained_; }

    std::uint64_t take_number() { return next_++; }
    /// Keeps a record for a replay, unless it has landed.
    void retain(StoredRecord record);

    /// These take the peer's marks. Stale and impossible values change nothing. True if the mark has moved.
    bool note_landed(std::uint32_t low_half);
    bool note_released(std::uint32_t low_half);

    /// All that has not landed is to be sent again, ahead of anything new.
    void rewind() { replay_ = retained_.begin(); }
    [[nodiscard]] bool is_replaying() const { return replay_ != retained_.end(); }
    [[nodiscard]] const StoredRecord& next_replay() const { return *replay_; }
    void note_replayed() { ++replay_; }

    /// The peer is gone.
    void discard();

private:
    bool advance(std::uint64_t& mark, std::uint32_t low_half) const;
    void drop_landed();

    std::uint64_t next_;
    std::uint64_t landed_;
    std::uint64_t released_;
    std::list<StoredRecord> retained_; ///< In order. A ring keeps its own records instead.
    std::list<StoredRecord>::iterator replay_;
};

class Inbound {
public:
    enum class Place : std::uint8_t { next, early, duplicate, impossible };

    explicit Inbound(std::uint64_t next) : next_(next), received_(next) {}

    [[nodiscard]] std::uint64_t next() const { return next_; }
    void advance() { ++next_; }
    /// One past the last record that is here with none missing before it.
    std::uint64_t received();

    [[nodiscard]] Place place_of(std::uint32_t sequence) const;
    /// False for a duplicate.
    bool keep(std::uint32_t sequence, const RecordView& record, Path path);
    [[nodiscard]] bool has_kept() const { return !kept_.empty(); }
    [[nodiscard]] bool has_next_kept() const { return has_kept() && kept_.begin()->first <= next_; }
    /// Null unless the next record is kept.
    [[nodiscard]] const StoredRecord* next_kept() const {
        const auto found = kept_.find(next_);
        return found == kept_.end() ? nullptr : &found->second;
    }
    /// Takes that record, and drops kept copies of those that came another way.
    std::optional<StoredRecord> take_kept();

private:
    std::uint64_t next_;
    std::uint64_t received_;
    std::map<std::uint64_t, StoredRecord> kept_;
};

} // namespace ibring
