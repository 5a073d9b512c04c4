// A link's accounts of receive buffers: those that it may fill at the peer, and those that it owes back.
#pragma once

#include "protocol/channel/channel.hpp"

#include <algorithm>

namespace ibring {

class SendCredits {
public:
    /// Until the peer has stated its window, only a hello may be sent.
    void set_window(std::uint32_t window) { window_ = window; }
    [[nodiscard]] std::uint32_t window() const { return window_; }

    [[nodiscard]] bool allow(Urgency urgency) const {
        return outstanding() < window_ + (urgency == Urgency::data ? 0 : wire::control_credits);
    }
    [[nodiscard]] std::uint32_t outstanding() const { return spent_ - returned_; }
    [[nodiscard]] std::uint32_t spent() const { return spent_; }
    void spend() { ++spent_; }

    /// Takes the peer's running total. Stale and impossible values change nothing. True if it gave any.
    bool note_returned(std::uint32_t total) {
        const std::uint32_t gained = total - returned_;
        if (gained == 0 || gained > outstanding()) {
            return false;
        }
        returned_ = total;
        return true;
    }

private:
    std::uint32_t window_ = 0;
    std::uint32_t spent_ = 0;
    std::uint32_t returned_ = 0;
};

class ReceiveCredits {
public:
    void set_window(std::uint32_t window) { window_ = window; }
    [[nodiscard]] std::uint32_t window() const { return window_; }

    /// Only a buffer that is back in the queue may become a credit.
    void note_reposted() { ++reposted_; }
    [[nodiscard]] std::uint32_t reposted() const { return reposted_; }
    /// So many have found no record to ride on that the peer may soon be waiting for them.
    [[nodiscard]] bool report_is_due() const { return 2 * (reposted_ - told_) >= std::max(window_, 2U); }
    /// The running total, for a header or a report that is about to leave.
    std::uint32_t tell() { return told_ = reposted_; }

private:
    std::uint32_t window_ = 0;
    std::uint32_t reposted_ = 0;
    std::uint32_t told_ = 0;
};

} // namespace ibring
