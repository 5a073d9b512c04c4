#include "protocol/channel/link.hpp"

#include "protocol/channel/receive_queue.hpp"
#include "wire/trace.hpp"

namespace ibring {

[[gnu::noinline]] LinkFault LinkFault::of(const Completion& completion) {
    switch (completion.status) {
    case WorkStatus::rejected:
        return {Kind::final, completion.cause,
                "check that no buffer is freed or unmapped while MPI uses it, and see the kernel log (dmesg) "
                "on both hosts"};
    case WorkStatus::flushed:
        return {Kind::flushed, completion.cause};
    default:
        return {Kind::path, completion.cause};
    }
}

Link::Link(Context& context, RailPools& pools, RingTable& rings, Peer& peer, const Event& opened,
           Lease mailbox)
    : queue_(opened.traits.send_depth, context.settings.signal_interval, pools, context.counters),
      fabric_(context.fabric), wire_(context.fabric.link(opened.link)), context_(context), pools_(pools),
      rings_(rings), peer_(peer), id_(opened.link), route_(opened.route), traits_(opened.traits),
      opened_(context.fabric.now()), mailbox_(std::move(mailbox), context.random() | 1) {}

Link::~Link() {
    assert(state_ == State::closed);
}

bool Link::provide_receives() {
    const auto full_window = static_cast<std::uint32_t>(context_.settings.receive_window);
    if (context_.capabilities.shared_receives) {
        receive_credits_.set_window(full_window);
        return true;
    }
    // As the completion queue or the budget fills, later links get less, rather than nothing.
    constexpr std::size_t least = 1 + wire::control_credits;
    const std::size_t plenty =
        std::min(pools_.receive_room() / 32, context_.memory.spare() / 8 / pools_.receives().item_size());
    const std::size_t wanted = std::clamp<std::size_t>(plenty, least, full_window + wire::control_credits);
    if (pools_.receive_room() < wanted + 1) {
        return false;
    }
    std::vector<Receive> receives;
    while (receives.size() < wanted) {
        Lease buffer(pools_.receives());
        if (!buffer) {
            break;
        }
        receives.push_back(receive_into(buffer.fragment()));
        own_receives_.push_back(std::move(buffer));
    }
    if (receives.size() < least) {
        own_receives_.clear();
        return false;
    }
    pools_.take_receive_room(receives.size() + 1); // One more for the fabric's own empty receive.
    receive_credits_.set_window(static_cast<std::uint32_t>(receives.size()) - wire::control_credits);
    fabric_.post_receives(wire_, receives);
    return true;
}

// A peer without a shared queue has no buffer for our hello until it has said its own. An empty greeting,
// which takes the one receive that its end starts with, makes it do so.
void Link::introduce(std::optional<std::uint32_t> peer_window) {
    const bool either_may_begin =
        peer_window && context_.capabilities.shared_receives && !traits_.initiator_speaks_first;
    if (either_may_begin || traits_.initiator) {
        send_credits_.set_window(peer_window.value_or(0));
        owed_ |= peer_window ? owes_hello : owes_greeting;
    }
}

bool Link::take_hello(Bytes payload) {
    const auto hello = wire::take<wire::Hello>(payload);
    const auto is_window = [](std::uint32_t window) {
        return window != 0 && window <= wire::max_receive_window;
    };
    if (!hello || !is_window(hello->link_window) || !is_window(hello->stream_window) ||
        (hello->ring_size != 0 && hello->ring_size < wire::min_ring_size) ||
        hello->ring_size % RingLayout::line != 0 || payload.size() != context_.capabilities.key_size) {
        return false;
    }
    if (auto target = import_key(payload)) {
        peer_hello_ = hello;
        peer_mailbox_ = std::move(*target);
        send_credits_.set_window(hello->link_window);
        open_if_ready();
    }
    return true;
}

void Link::open_if_ready() {
    if (state_ == State::opening && hello_sent_ && send_credits_.window() != 0) {
        state_ = State::open;
    }
}

std::size_t Link::longest_payload() const {
    return wire::longest_payload(context_.settings.eager_limit);
}

Blocked Link::send(const Outgoing& record, const Acks& acks, SentCopy& copy) {
    assert(state_ == State::open);
    return post(record, acks, copy, false);
}

Blocked Link::post(const Outgoing& record, const Acks& acks, SentCopy& copy, bool signalled) {
    assert(state_ != State::closed && may_post());
    flush_ring();
    if (!send_credits_.allow(record.urgency)) {
        return {Resource::credits};
    }
    if (const Blocked full = queue_.room_for(record.urgency)) {
        return full;
    }
    SendBuffer memory;
    if (const Blocked empty = pools_.provide(memory, sizeof(wire::QueueHeader) + record.payload.size(),
                                             traits_.max_inline, !queue_.awaits_completion())) {
        return empty;
    }
    const wire::QueueHeader header = record.header(acks, receive_credits_.tell());
    const Buffer buffer = memory.fill(wire::bytes_of(header), record.payload, copy);
    if (context_.traces_records()) [[unlikely]] {
        context_.trace(Verbosity::records, peer_, "sent by queue: {}", describe(header.header));
    }
    send_credits_.spend();
    fabric_.send(wire_, buffer, queue_.claim(signalled || !memory.is_inline()));
    if (!memory.is_inline()) {
        queue_.hold({.memory = memory.take_pinned()}, false);
    }
    return {};
}

Blocked Link::speak(const Acks& acks, bool& told) {
    if (state_ == State::draining && queue_.rdma_requests() == 0 && unproven_.empty()) {
        owed_ |= owes_close;
    }
    Blocked blocked;
    for (unsigned what = owes_greeting; what < owes_report && owed_ >= what && !blocked; what <<= 1) {
        // The peer's close may be acknowledged only behind our own.
        if ((owed_ & what) == 0 || (what == owes_close_ack && state_ != State::closing)) {
            continue;
        }
        blocked = say(static_cast<Owed>(what), acks);
        if (!blocked) {
            owed_ &= ~what;
            told = told || what != owes_greeting;
        }
    }
    // A report needs no credit, so it never waits for the rest. Without the peer's hello it has nowhere to
    // go.
    if ((owed_ & owes_report) != 0 && peer_hello_) {
        if (const Blocked full = report(acks)) {
            return full;
        }
        owed_ &= ~owes_report;
        told = true;
    }
    return blocked;
}

Blocked Link::say(Owed what, const Acks& acks) {
    if (what > owes_hello && state_ == State::opening) {
        return {Resource::link};
    }
    switch (what) {
    case owes_greeting: {
        const Blocked full = queue_.room_for(Urgency::control);
        if (!full) {
            fabric_.send(wire_, {}, queue_.claim(false));
        }
        return full;
    }
    case owes_hello: {
        const Settings& settings = context_.settings;
        const wire::Hello hello{mailbox_.address(), mailbox_.salt(),
                                static_cast<std::uint16_t>(receive_credits_.window()),
                                static_cast<std::uint16_t>(settings.receive_window),
                                static_cast<std::uint32_t>(settings.max_rings == 0 ? 0 : settings.ring_size)};
        const Blocked blocked =
            say(wire::Kind::hello, {wire::bytes_of(hello), context_.key_bytes(mailbox_.key())}, acks);
        hello_sent_ = !blocked;
        open_if_ready();
        return blocked;
    }
    case owes_ring_offer:
        return say(wire::Kind::ring_offer, {wire::bytes_of(in_->offer()), context_.key_bytes(in_->key())},
                   acks);
    case owes_ring_recall:
        return say(wire::Kind::ring_recall, {}, acks);
    case owes_ring_return:
        return say_ring_return(acks);
    case owes_close_request:
        return say(wire::Kind::close_request, {}, acks);
    case owes_close: {
        const Blocked blocked = say(wire::Kind::close, {}, acks);
        state_ = blocked ? state_ : State::closing;
        return blocked;
    }
    default:
        assert(what == owes_close_ack);
        return say(wire::Kind::close_ack, {}, acks, true);
    }
}

Blocked Link::say(wire::Kind kind, const Payload& payload, const Acks& acks, bool signalled) {
    SentCopy unwanted;
    return post({kind, payload}, acks, unwanted, signalled);
}

Blocked Link::report(const Acks& acks) {
    // Teardown awaits the completion of a goodbye, and where writes complete locally, of a probe behind it.
    if (const Blocked full = queue_.room_for(said_goodbye_ ? Urgency::control : Urgency::report)) {
        return full;
    }
    const wire::Report report{acks.released,
                              acks.received,
                              acks.control,
                              receive_credits_.tell(),
                              said_goodbye_ ? send_credits_.spent() << 1 | 1 : 0,
                              0};
    fabric_.write(wire_, mailbox_.stage(report, peer_hello_->salt), peer_hello_->mailbox, peer_mailbox_,
                  queue_.claim(said_goodbye_));
    context_.counters.credit_updates += said_goodbye_ ? 0 : 1;
    return said_goodbye_ && !traits_.completes_remotely ? probe() : Blocked{};
}

void Link::send_filler() {
    assert(state_ == State::open);
    if (!queue_.room_for(Urgency::data)) {
        fabric_.send(wire_, {}, queue_.claim(false));
    }
}

void Link::note_arrival() {
    if (!heard_ && !hello_sent_) {
        owed_ |= owes_hello;
    }
    heard_ = true;
}

void Link::return_credit(Fragment* own) {
    if (state_ == State::closed || fault_) {
        receive_credits_.note_reposted(); // For `awaits_last_records`. The peer can no longer spend it.
        return;
    }
    if (own != nullptr) {
        const Receive receive = receive_into(own);
        fabric_.post_receives(wire_, {&receive, 1});
    }
    receive_credits_.note_reposted();
    if (receive_credits_.report_is_due()) {
        owe_report();
    }
}

LinkNews Link::take_news() {
    LinkNews news;
    if (in_) {
        news.released = in_->take_released();
    }
    if (const auto report = mailbox_.read()) {
        news.acks = {report->released, report->received, report->control};
        news.credits = send_credits_.note_returned(report->credits);
        news.peer_is_leaving = report->leaving != 0;
        peer_goodbye_ = static_cast<std::uint32_t>(report->leaving);
    }
    return news;
}

bool Link::awaits_last_records() const {
    if (context_.capabilities.shared_receives || !heard_) {
        return false;
    }
    return peer_goodbye_ == 0 ||
           static_cast<std::int32_t>(peer_goodbye_ - (receive_credits_.reposted() << 1 | 1)) > 0;
}

void Link::complete(const Completion& completion, EndedRequests& ended) {
    if (completion.status != WorkStatus::ok) {
        request_failed_ = true;
        note_fault(LinkFault::of(completion));
    } else if (!request_failed_) {
        queue_.retire(completion.id, ended);
        // The proof that has just ended has left room for the next.
        if (!unproven_.empty() && queue_.retired() >= last_proof_ && state_ != State::closed) {
            prove_puts();
        }
    }
}

[[gnu::noinline]] void Link::note_fault(LinkFault fault) {
    if (!fault_ || (fault_->kind == LinkFault::Kind::flushed && fault.kind != LinkFault::Kind::flushed)) {
        fault_ = std::move(fault);
    }
}

void Link::request_close() {
    assert(state_ == State::open && !close_requested_);
    close_requested_ = true;
    owed_ |= owes_close_request;
}

void Link::begin_draining() {
    assert(state_ == State::open && !out_);
    state_ = State::draining;
    owed_ &= ~owes_close_request;
}

void Link::take_close() {
    assert(state_ == State::draining || state_ == State::closing);
    peer_has_closed_ = true;
    owed_ |= owes_close_ack;
}

bool Link::has_finished_closing() const {
    return state_ == State::closing && peer_has_closed_ && close_acknowledged_ &&
           (owed_ & owes_close_ack) == 0 && !queue_.awaits_completion();
}

void Link::say_goodbye() {
    said_goodbye_ = true;
    owe_report();
}

void Link::disconnect() {
    assert(state_ != State::closed);
    state_ = State::closed;
    owed_ = 0;
    queue_.drop_targets();
    for (UnprovenPut& put : unproven_) {
        put.held.target.reset();
    }
    peer_mailbox_.reset();
    for (std::optional<OutRing>* ring : {&out_, &returning_}) {
        if (*ring) {
            (*ring)->target.reset();
        }
    }
    fabric_.close(id_);
}

void Link::abandon(EndedRequests& ended) {
    assert(state_ == State::closed);
    queue_.abandon(ended);
    for (const UnprovenPut& put : unproven_) {
        ended.add(*put.held.request, false);
    }
    unproven_.clear();
    if (!own_receives_.empty()) {
        pools_.return_receive_room(own_receives_.size() + 1);
    }
    own_receives_.clear(); // Arrivals that are still unread have a share in theirs.
}

} // namespace ibring
