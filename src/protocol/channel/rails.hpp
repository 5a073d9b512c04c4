// This rank's rails: their pools and queues, the links on them, and the polling of their completions.
// Polling only sorts what it finds into lists for the engine, so any part may poll at any time.
#pragma once

#include "protocol/channel/datagrams.hpp"
#include "protocol/channel/link.hpp"

#include <unordered_map>

namespace ibring {

/// A receive that has completed, well or not. It must be given to `Rails::repost`.
struct Arrival {
    Completion completion;
    Rail rail;
    Lease buffer;              ///< Empty for the fabric's own empty receive.
    bool is_delivered = false; ///< Its message has been, ahead of the rest of its handling.

    [[nodiscard]] bool is_datagram() const { return completion.link == 0; }
    [[nodiscard]] Bytes bytes() const { return buffer ? Bytes(buffer.data(), completion.length) : Bytes(); }
};

class Rails {
public:
    /// Throws Error if the pin budget or the device is too small to start.
    explicit Rails(Context& context);
    Rails(const Rails&) = delete;
    Rails& operator=(const Rails&) = delete;

    [[nodiscard]] std::size_t size() const { return rails_.size(); }
    [[nodiscard]] bool is_down(Rail rail) const { return rails_[rail]->down; }
    void set_down(Rail rail, bool down) { rails_[rail]->down = down; }
    /// Null if the fabric has no datagrams.
    [[nodiscard]] DatagramPort* datagram_port(Rail rail) const;
    /// Null if each link has its own.
    [[nodiscard]] const ReceiveQueue* shared_receives(Rail rail) const;
    [[nodiscard]] RingTable& rings() { return rings_; }
    [[nodiscard]] const RingTable& rings() const { return rings_; }
    /// Whether someone who waits for this resource of a rail could now go on.
    [[nodiscard]] bool has(Blocked wanted) const;

    // Links.

    /// Null, with the link closed again and `shortage` set, if this rank cannot equip it.
    Link* open(Peer& peer, const Event& event, LinkFault& shortage);
    /// Closes a link that nobody wants.
    void refuse(const Event& event);
    /// Ends its requests. The link is the caller's from then on, since a callback may still use it.
    std::unique_ptr<Link> close(Link& link);
    [[nodiscard]] Link* find(LinkId id) const;
    /// Also knows a closed link, for as long as something may still arrive from it.
    [[nodiscard]] Peer* peer_of(LinkId id) const;
    [[nodiscard]] const std::unordered_map<LinkId, std::unique_ptr<Link>>& links() const { return links_; }
    /// For the very end: stops the device from touching any of our memory.
    void disconnect_all();
    /// Has the engine look at the link.
    void touch(Link& link);

    // Polling.

    /// One batch from a rail. Returns how many completions there were.
    std::size_t poll(Rail rail) {
        const std::size_t count = context_.fabric.poll(rail, polled_);
        if (count != 0) {
            sort(rail, count);
        }
        return count;
    }
    void poll_until_empty(Rail rail);

    [[nodiscard]] bool has_news() const { return has_news_; }
    /// These three are the news. Whoever has emptied them all says so.
    [[nodiscard]] bool has_arrivals() const { return !arrivals_.empty(); }
    Arrival next_arrival();
    /// Null unless there is exactly one.
    [[nodiscard]] const Arrival* lone_arrival() const {
        return arrivals_.size() == 1 ? &arrivals_.front() : nullptr;
    }
    void put_back_delivered(Arrival arrival);
    EndedRequests& ended_requests() { return ended_; }
    Link* next_touched();
    void note_news_taken() { has_news_ = !arrivals_.empty() || !ended_.empty() || !touched_.empty(); }

    /// Gives an arrival's buffer back to the device, and its credit to its link, which is returned if open.
    Link* repost(Arrival arrival);

    /// Called about once a second: gives back memory that is no longer needed.
    void review();

private:
    static constexpr std::size_t batch = 16;

    struct RailState {
        RailState(Context& context, Rail rail);

        RailPools pools;
        std::optional<ReceiveQueue> shared_receives;
        std::optional<DatagramPort> datagrams;
        std::size_t links = 0;
        bool down = false;
    };

    void sort(Rail rail, std::size_t count);
    void take_receive(RailState& state, Rail rail, const Completion& completion);

    Context& context_;
    const std::size_t most_datagram_receives_ = RailPools::most_datagram_receives(context_);
    bool has_news_ = false;
    RingTable rings_;
    std::vector<std::unique_ptr<RailState>> rails_;
    std::unordered_map<LinkId, std::unique_ptr<Link>> links_;
    mutable Link* recent_link_ = nullptr;
    std::unordered_map<LinkId, Peer*> closed_;
    std::array<Completion, batch> polled_{};
    std::deque<Arrival> arrivals_;
    EndedRequests ended_;
    IntrusiveList<Link> touched_;
};

} // namespace ibring
