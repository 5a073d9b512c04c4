// The two ends of a ring as a link holds them: the format of wire/ring.hpp, with its memory and its keys.
#pragma once

#include "protocol/channel/channel.hpp"
#include "protocol/context.hpp"
#include "wire/ring.hpp"

namespace ibring {

class Link;

/// The peer's ring, which this rank writes.
struct OutRing {
    RingWriter writer;
    const Registration* registration =
        nullptr; ///< Null when the ring is mapped: records then need no request.
    std::uint64_t address = 0;
    RemoteTarget target;
    Pin mirror;
    RingWriter::Run unposted;

    [[nodiscard]] Buffer source_of(RingWriter::Run run) const {
        return {writer.base() + run.offset, run.length, registration};
    }
};

/// This rank's ring, which the peer writes.
class InRing {
public:
    InRing(Pin memory, const wire::RingOffer& offer, std::size_t longest_payload)
        : reader_(RingLayout(memory.registration().base, offer.size, longest_payload, offer.salt)),
          memory_(std::move(memory)), offer_(offer) {}

    [[nodiscard]] const wire::RingOffer& offer() const { return offer_; }
    [[nodiscard]] const RemoteKey& key() const { return memory_.registration().remote_key; }
    [[nodiscard]] std::uint64_t end_sequence() const { return reader_.end_sequence(); }

    [[nodiscard]] bool is_dismantled() const { return dismantled_; }

    /// Cheap, and true for a record that has only begun to land.
    [[nodiscard]] bool may_hold(std::uint64_t sequence) const {
        return reader_.next_sequence() == static_cast<std::uint32_t>(sequence);
    }

    /// The record with this number, if all of it has landed. Tells `consumed` its size.
    [[gnu::always_inline]] const wire::Header* take(std::uint64_t sequence, const auto& consumed) {
        std::uint64_t bytes = 0;
        const wire::Header* header = reader_.take(sequence, bytes);
        if (header != nullptr) [[likely]] {
            consumed(static_cast<std::uint32_t>(bytes));
            released_ = header->released;
        }
        return header;
    }

    /// What `take` would return.
    [[nodiscard]] const wire::Header* peek(std::uint64_t sequence) const {
        std::uint64_t ignored = 0;
        return may_hold(sequence) ? RingReader(reader_).take(sequence, ignored) : nullptr;
    }

    [[gnu::always_inline]] std::optional<RecordView> take_line(std::uint64_t sequence, wire::Kind kind) {
        const auto record = reader_.take_line(sequence, kind);
        if (record) [[likely]] {
            released_ = record->header.released;
        }
        return record;
    }

    /// Notes the acknowledgement on the newest record that has landed, and takes none.
    void look_ahead(std::uint64_t next_expected) {
        if (!scout_ || scout_->end_sequence() < reader_.end_sequence()) {
            scout_ = reader_;
        }
        walk(*scout_, next_expected,
             [&](std::uint64_t /*sequence*/, const wire::Header& header) { scouted_ = header.released; });
    }

    /// The acknowledgement that the newest record carried, once. A sender asks only when it needs room.
    std::optional<std::uint32_t> take_released() {
        if (scouted_) {
            return std::exchange(scouted_, std::nullopt);
        }
        if (noted_until_ == end_sequence()) {
            return std::nullopt;
        }
        noted_until_ = end_sequence();
        return released_;
    }

    /// For a ring in which nothing more can land: passes each record that is left to `keep`, with its number.
    void empty_into(std::uint64_t next_expected, const auto& keep) {
        dismantled_ = true;
        walk(reader_, next_expected, [&](std::uint64_t sequence, const wire::Header& header) {
            released_ = header.released;
            keep(sequence, RecordView{header, RingReader::payload_of(header)});
        });
    }

private:
    static void walk(RingReader& reader, std::uint64_t next_expected, const auto& visit) {
        for (std::uint64_t ignored = 0;;) {
            // A record from the lap before has a good seal too, but an older number.
            const std::uint64_t sequence = wire::widen(reader.next_sequence(), next_expected);
            const wire::Header* header =
                sequence >= reader.end_sequence() ? reader.take(sequence, ignored) : nullptr;
            if (header == nullptr) {
                return;
            }
            visit(sequence, *header);
        }
    }

    RingReader reader_;
    std::uint32_t released_ = 0;
    bool dismantled_ = false;
    std::uint64_t noted_until_ = 0;
    std::optional<RingReader> scout_;
    std::optional<std::uint32_t> scouted_;
    Pin memory_;
    wire::RingOffer offer_;
};

/// Every ring of this rank. Links enter and remove their own.
class RingTable {
public:
    struct Polled {
        InRing* ring;
        Session* session;
        Link* link;
        const Polled* next = nullptr; ///< The entries form a circle.
    };

    /// With more rings than this, each pass polls the next so many.
    static constexpr std::size_t most_per_pass = 16;

    [[nodiscard]] const std::vector<Polled>& polled() const { return polled_; }
    [[nodiscard]] const std::vector<Link*>& written() const { return written_; }

    [[nodiscard]] std::size_t per_pass() const { return per_pass_; }
    /// The rings take turns, so a busy one keeps no other waiting. The entry lasts until a ring comes or
    /// goes.
    [[gnu::always_inline]] const Polled& next_in_turn() {
        turn_ = turn_->next;
        return *turn_;
    }

private:
    friend class Link;

    void close_circle() {
        for (std::size_t i = 0; i < polled_.size(); ++i) {
            polled_[i].next = &polled_[(i + 1) % polled_.size()];
        }
        turn_ = polled_.data();
        per_pass_ = std::min(polled_.size(), most_per_pass);
    }

    const Polled* turn_ = nullptr;
    std::size_t per_pass_ = 0;
    std::vector<Polled> polled_;
    std::vector<Link*> written_;
};

} // namespace ibring
