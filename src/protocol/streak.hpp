// Notices a stream: messages to one peer with no progress pass between them.
//
// Where a post costs far more than a message, the rest of a stream waits for the next pass and leaves in one
// write. Only a message that borrows its sender's buffer may wait, because only then is the sender bound
// to come back.
#pragma once

#include "protocol/host.hpp"
#include "protocol/payload.hpp"

#include <cstdint>

namespace ibring {

class Streak {
public:
    /// The first `passing` records of a stream leave at once; 0 lets them all.
    explicit Streak(std::uint64_t passing) : passing_(passing == 0 ? UINT64_MAX : passing) {}

    /// Whether the message that would get this number should wait. Asking twice changes nothing.
    [[gnu::always_inline]] bool holds(const Peer& to, std::uint64_t sequence, const Payload& payload) {
        if (to_ != &to) {
            to_ = &to;
            first_ = sequence;
            return false;
        }
        return sequence - first_ >= passing_ && !payload.tail.empty();
    }

    void end() { to_ = nullptr; }
    void let_all_pass() { passing_ = UINT64_MAX; }

private:
    const Peer* to_ = nullptr;
    std::uint64_t first_ = 0;
    std::uint64_t passing_;
};

} // namespace ibring
