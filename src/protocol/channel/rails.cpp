#include "protocol/channel/rails.hpp"

#include "memory/pin_limit.hpp"

namespace ibring {

Rails::RailState::RailState(Context& context, Rail rail) : pools(context, rail) {
    if (context.capabilities.shared_receives) {
        shared_receives.emplace(context.fabric, rail, ReceiveQueue::For::links, pools.receives());
    }
    if (context.capabilities.datagrams.size != 0) {
        datagrams.emplace(context, pools);
    }
}

Rails::Rails(Context& context) : context_(context) {
    RailPools::check_budget(context);
    for (Rail rail = 0; rail < context.capabilities.rails; ++rail) {
        rails_.push_back(std::make_unique<RailState>(context, rail));
    }
}

void Rails::disconnect_all() {
    for (auto& [id, link] : links_) {
        link->disconnect();
    }
}

DatagramPort* Rails::datagram_port(Rail rail) const {
    return rails_[rail]->datagrams ? &*rails_[rail]->datagrams : nullptr;
}

bool Rails::has(Blocked wanted) const {
    const RailState& state = *rails_[wanted.rail];
    return wanted.on == Resource::datagram_slots ? state.datagrams->has_slots() : state.pools.has(wanted.on);
}

Link* Rails::open(Peer& peer, const Event& event, LinkFault& shortage) {
    RailState& state = *rails_[event.route.local];
    Lease mailbox = state.pools.lease_mailbox();
    if (!mailbox) {
        refuse(event);
        shortage = {LinkFault::Kind::path,
                    "no pinned memory is left for a link: " + context_.memory.last_refusal(),
                    std::string(raise_pin_limit)};
        return nullptr;
    }
    auto made = std::make_unique<Link>(context_, state.pools, rings_, peer, event, std::move(mailbox));
    Link& link = *links_.emplace(event.link, std::move(made)).first->second;
    ++state.links;
    if (!link.provide_receives()) {
        close(link);
        shortage = {LinkFault::Kind::path,
                    "no receive buffers or completion-queue entries are left for a link",
                    std::string(raise_pin_limit) + ", or raise btl_ibring_cq_size"};
        return nullptr;
    }
    return &link;
}

void Rails::refuse(const Event& event) {
    context_.fabric.close(event.link);
    poll_until_empty(event.route.local);
}

std::unique_ptr<Link> Rails::close(Link& link) {
    link.disconnect();
    poll_until_empty(link.route().local);
    link.abandon(ended_);
    has_news_ = true;
    link.unlink();
    --rails_[link.route().local]->links;
    closed_.emplace(link.id(), &link.peer());
    recent_link_ = nullptr;
    return std::move(links_.extract(link.id()).mapped());
}

Link* Rails::find(LinkId id) const {
    if (recent_link_ == nullptr || recent_link_->id() != id) {
        const auto found = links_.find(id);
        recent_link_ = found == links_.end() ? nullptr : found->second.get();
    }
    return recent_link_;
}

Peer* Rails::peer_of(LinkId id) const {
    if (const Link* link = find(id)) {
        return &link->peer();
    }
    const auto closed = closed_.find(id);
    return closed == closed_.end() ? nullptr : closed->second;
}

void Rails::touch(Link& link) {
    if (!link.is_linked()) {
        touched_.push_back(link);
    }
    has_news_ = true;
}

void Rails::poll_until_empty(Rail rail) {
    while (poll(rail) != 0) {
    }
}

[[gnu::flatten]] void Rails::sort(Rail rail, std::size_t count) {
    RailState& state = *rails_[rail];
    context_.counters.completions += count;
    has_news_ = true;
    bool received = false;
    for (const Completion& completion : std::span(polled_).first(count)) {
        if (!SendQueue::owns(completion.id)) {
            take_receive(state, rail, completion);
            received = true;
        } else if (completion.link == 0) {
            state.datagrams->retire(completion.id, ended_);
        } else if (Link* link = find(completion.link)) {
            link->complete(completion, ended_);
            touch(*link);
        }
    }
    const bool drained = count < batch;
    if (received && state.shared_receives) {
        const std::size_t fillable = state.links * (context_.settings.receive_window + wire::control_credits);
        state.shared_receives->follow_traffic(std::min(context_.settings.receive_buffers_max, fillable),
                                              drained);
    }
    if (received && state.datagrams) {
        state.datagrams->receives().follow_traffic(most_datagram_receives_, drained);
    }
}

void Rails::take_receive(RailState& state, Rail rail, const Completion& completion) {
    auto* fragment = reinterpret_cast<Fragment*>(completion.id);
    if (completion.link == 0) {
        state.datagrams->receives().note_arrival(completion.length == datagram_prefix);
    } else if (state.shared_receives) {
        state.shared_receives->note_arrival(completion.length == 0);
    } else {
        // The link keeps its own buffers, and one that failed has nothing to read.
        const bool readable = completion.status == WorkStatus::ok && find(completion.link) != nullptr;
        arrivals_.push_back({completion, rail, readable ? Lease(fragment) : Lease()});
        return;
    }
    arrivals_.push_back({completion, rail, Lease::reclaim(fragment)});
}

Arrival Rails::next_arrival() {
    Arrival arrival = std::move(arrivals_.front());
    arrivals_.pop_front();
    return arrival;
}

void Rails::put_back_delivered(Arrival arrival) {
    arrival.is_delivered = true;
    arrivals_.push_back(std::move(arrival));
    has_news_ = true;
}

Link* Rails::next_touched() {
    if (touched_.empty()) {
        return nullptr;
    }
    Link& link = touched_.front();
    touched_.pop_front();
    return &link;
}

Link* Rails::repost(Arrival arrival) {
    RailState& state = *rails_[arrival.rail];
    if (!arrival.buffer) {
        return nullptr;
    }
    if (arrival.is_datagram()) {
        state.datagrams->receives().repost(std::move(arrival.buffer));
        return nullptr;
    }
    Fragment* const own = state.shared_receives ? nullptr : arrival.buffer.fragment();
    if (state.shared_receives) {
        state.shared_receives->repost(std::move(arrival.buffer));
    }
    Link* link = find(arrival.completion.link);
    // A greeting has no bytes, and took no credit.
    if (link != nullptr && arrival.completion.length != 0) {
        link->return_credit(own);
    }
    return link;
}

void Rails::review() {
    for (const auto& state : rails_) {
        state->pools.trim();
        if (state->shared_receives) {
            state->shared_receives->review();
        } else {
            state->pools.receives().trim(0);
        }
        if (state->datagrams) {
            state->datagrams->receives().review();
        }
    }
    // A fabric whose links are never replaced may hold a closed link's messages until buffers are reposted.
    if (context_.capabilities.reconnects && arrivals_.empty()) {
        closed_.clear();
    }
}

const ReceiveQueue* Rails::shared_receives(Rail rail) const {
    return rails_[rail]->shared_receives ? &*rails_[rail]->shared_receives : nullptr;
}

} // namespace ibring
