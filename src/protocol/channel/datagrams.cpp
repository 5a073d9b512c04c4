#include "protocol/channel/datagrams.hpp"

#include "wire/trace.hpp"

namespace ibring {
namespace {

/// Well above the delay of an acknowledgement, even from a peer's progress thread.
constexpr Time first_timeout = std::chrono::milliseconds(5);
constexpr unsigned most_doublings = 6;

} // namespace

DatagramPort::DatagramPort(Context& context, RailPools& pools)
    : context_(context), pools_(pools), queue_(context.capabilities.datagrams.send_depth,
                                               context.settings.signal_interval, pools, context.counters),
      receives_(context.fabric, pools.rail(), ReceiveQueue::For::datagrams, pools.datagram_receives()) {}

Blocked DatagramPort::send(const Peer& to, Bytes address, Route route, const Outgoing& record,
                           const Acks& acks, SentCopy& copy) {
    if (const Blocked full = queue_.room_for(record.urgency, Resource::datagram_slots)) {
        return full;
    }
    const wire::DatagramHeader header{context_.self, record.header(acks, 0)};
    SendBuffer memory;
    if (const Blocked empty =
            pools_.provide(memory, sizeof header + record.payload.size(),
                           context_.capabilities.datagrams.max_inline, !queue_.awaits_completion())) {
        return empty;
    }
    const Buffer buffer = memory.fill(wire::bytes_of(header), record.payload, copy);
    if (context_.traces_records()) [[unlikely]] {
        context_.trace(Verbosity::records, to, "sent by datagram: {}", describe(header.record.header));
    }
    const Work work = queue_.next(!memory.is_inline());
    // One that cannot be posted is as good as lost.
    if (context_.fabric.send_datagram(to.id, address, route, buffer, work)) {
        queue_.commit(work);
        if (!memory.is_inline()) {
            queue_.hold({.memory = memory.take_pinned()}, false);
        }
    }
    return {};
}

void DatagramPort::send_filler(PeerId to, Bytes address, Route route) {
    const Work work = queue_.next(false);
    if (!queue_.room_for(Urgency::data, Resource::datagram_slots) &&
        context_.fabric.send_datagram(to, address, route, {}, work)) {
        queue_.commit(work);
    }
}

DatagramChannel::DatagramChannel(Context& context, const Peer& peer, const PeerCard& card, DatagramPort& port,
                                 Route route)
    : context_(context), peer_(peer), address_(card.address), port_(&port), route_(route),
      longest_payload_(
          std::min(std::min<std::size_t>(context.capabilities.datagrams.size, card.terms.datagram_size) -
                       sizeof(wire::DatagramHeader),
                   wire::longest_payload(context.settings.eager_limit))) {}

Blocked DatagramChannel::send(const Outgoing& record, const Acks& acks, SentCopy& copy) {
    if (record.payload.size() > longest_payload_) {
        return {Resource::link}; // It was cut for a link.
    }
    if (!wire::is_numbered(record.kind)) {
        return port_->send(peer_, address_, route_, record, acks, copy);
    }
    std::size_t& allowance = allowance_[static_cast<std::size_t>(wire::lane_of(record.kind))];
    if (allowance == 0) {
        return {Resource::credits};
    }
    const Blocked blocked = port_->send(peer_, address_, route_, record, acks, copy);
    if (!blocked) {
        --allowance;
        ++records_sent_;
        await_answer();
    }
    return blocked;
}

void DatagramChannel::reroute(DatagramPort& port, Route route) {
    port_ = &port;
    route_ = route;
}

[[gnu::noinline]] void DatagramChannel::await_answer() {
    if (!deadline_) {
        deadline_ = context_.fabric.now() +
                    context_.spread(first_timeout * (1 << std::min(timeouts_, most_doublings)));
    }
}

void DatagramChannel::note_answer() {
    deadline_.reset();
    timeouts_ = 0;
    allowance_.fill(SIZE_MAX);
}

void DatagramChannel::note_timeout() {
    deadline_.reset();
    ++timeouts_;
    allowance_.fill(1);
}

} // namespace ibring
