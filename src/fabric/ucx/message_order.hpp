// UCP promises no order between active messages, and does not say when one has been handled. So each end
// numbers what it sends, handles what it receives by number, and gives a receipt when asked.
#pragma once

#include "fabric/ucx/wire.hpp"

#include <algorithm>
#include <map>

namespace ibring::ucx {

class MessageOrder {
public:
    /// Numbers an outgoing message.
    std::uint64_t next_sequence() { return sent_++; }
    /// Asks the peer to confirm all messages so far. Gives the count to pass to `confirmed`.
    std::uint64_t ask_for_receipt() { return wanted_ = sent_; }
    [[nodiscard]] bool confirmed(std::uint64_t count) const { return confirmed_ >= count; }

    /// Calls `handle(header, bytes)` for each message whose turn has come. An early one is copied; the
    /// sender's queue depth bounds how many.
    void receive(const DataHeader& header, Bytes bytes, auto handle) {
        if (header.sequence != handled_) {
            early_.emplace(header.sequence, Early{header, {bytes.begin(), bytes.end()}});
            return;
        }
        handle(header, bytes);
        ++handled_;
        while (!early_.empty() && early_.begin()->first == handled_) {
            const Early& next = early_.begin()->second;
            handle(next.header, Bytes(next.bytes));
            ++handled_;
            early_.erase(early_.begin());
        }
    }

    void receive(const Receipt& receipt) {
        peer_wants_ = std::max(peer_wants_, receipt.wanted);
        confirmed_ = std::max(confirmed_, receipt.handled);
    }

    /// Whether the peer must be asked for a receipt, or given one. One message does both.
    [[nodiscard]] bool receipt_due() const {
        return told_.wanted < wanted_ || told_.handled < std::min(peer_wants_, handled_);
    }
    /// The result stays valid until the next call.
    const Receipt& make_receipt(PeerId self) { return told_ = {self, wanted_, handled_}; }

private:
    struct Early {
        DataHeader header;
        std::vector<std::byte> bytes;
    };

    // Counts of messages to the peer.
    std::uint64_t sent_ = 0;
    std::uint64_t wanted_ = 0;
    std::uint64_t confirmed_ = 0;
    // Counts of messages from it.
    std::uint64_t handled_ = 0;
    std::uint64_t peer_wants_ = 0;

    Receipt told_{};
    std::map<std::uint64_t, Early> early_;
};

} // namespace ibring::ucx
