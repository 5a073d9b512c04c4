// The start of a source, which its owner pushes unasked behind the message that announces it.
//
// Usually the get has begun by then, and the bytes go straight to its buffer. Those that come first wait
// here. Only the latest push is kept: a get that has missed its push asks for the bytes, as any other get
// does.
#pragma once

#include "wire/records.hpp"

#include <optional>
#include <utility>
#include <vector>

namespace ibring {

class PushInbox {
public:
    /// A peer pushes its offers in the order of their names. `latest` is the last that was seen or claimed.
    explicit PushInbox(std::uint64_t latest) : latest_(latest) {}

    [[nodiscard]] std::uint64_t latest() const { return latest_; }

    /// What has come of this offer's push. The rest is sure to follow. Empty if the push was missed.
    std::optional<std::vector<std::byte>> claim(std::uint64_t offer) {
        return turn_to(offer) ? std::exchange(kept_, std::nullopt) : std::nullopt;
    }

    /// For bytes that no get awaits. False if they are more than any peer pushes.
    bool keep(std::uint64_t offer, Bytes bytes) {
        if (!turn_to(offer) || !kept_) {
            return true;
        }
        kept_->insert(kept_->end(), bytes.begin(), bytes.end());
        return kept_->size() <= wire::longest_push;
    }

private:
    /// False if a later offer has had its turn.
    bool turn_to(std::uint64_t offer) {
        if (offer > latest_) {
            latest_ = offer;
            kept_.emplace();
        }
        return offer == latest_;
    }

    std::uint64_t latest_;
    std::optional<std::vector<std::byte>> kept_;
};

} // namespace ibring
