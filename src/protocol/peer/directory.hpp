// All that the protocol asks of its host about peers, and all that it has to tell about them. The progress
// thread may not call the host, so questions then go unanswered, and news waits.
#pragma once

#include "protocol/context.hpp"
#include "wire/card.hpp"

#include <deque>

namespace ibring {

class Directory {
public:
    /// Words a fault, given the peer's name: "rank 3 on node17 (mlx5_0:1)".
    using Wording = std::function<Error(const std::string& peer)>;

    struct Notice {
        Peer* peer;
        bool is_failure; ///< The peer has been given up. Otherwise it is a warning.
        Error error;
    };

    Directory(Context& context, Host& host) : context_(context), host_(host) {}

    [[nodiscard]] bool can_ask() const { return can_ask_; }
    void allow_questions(bool allowed) { can_ask_ = allowed; }

    /// Throws Error if the card's owner cannot work with this rank.
    [[nodiscard]] PeerCard read(PeerId peer, Bytes card) const;
    /// Empty if there is none that can be used, or the host cannot be asked now.
    [[nodiscard]] std::optional<PeerCard> card_of(const Peer& peer) const;

    /// With `far_rail`, the name includes the peer's port.
    void warn(Peer& peer, std::optional<Rail> far_rail, Wording wording);
    void report_failure(Peer& peer, Rail far_rail, Wording wording);

    /// True the first time for each topic, so that a fault which meets every peer is told once.
    bool is_first_failover_on(Rail rail) { return is_first(rail); }
    bool is_first_shortage() { return is_first(max_rails); }

    void forget_failure(const Peer& peer) {
        std::erase_if(pending_,
                      [&](const auto& notice) { return notice.is_failure && notice.peer == &peer; });
    }
    [[nodiscard]] bool has_notices() const { return !pending_.empty(); }
    Notice next_notice();

private:
    struct Pending {
        Peer* peer;
        std::optional<Rail> far_rail;
        bool is_failure;
        Wording wording;
    };

    bool is_first(std::size_t topic) { return !std::exchange(told_[topic], true); }

    Context& context_;
    Host& host_;
    bool can_ask_ = true;
    std::deque<Pending> pending_;
    std::array<bool, max_rails + 1> told_{};
};

} // namespace ibring
