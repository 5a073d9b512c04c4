// What comes in to a session: records and reports, and the acknowledgements that answer them.
#include "protocol/peer/session.hpp"
#include "wire/trace.hpp"

#include <algorithm>

namespace ibring {
namespace {

using wire::Kind;
using wire::Lane;

/// How long a datagram's acknowledgement waits for a record to ride on.
constexpr Time datagram_ack_delay = std::chrono::milliseconds(1);

} // namespace

void Session::acknowledge() {
    // A link that is closing still takes reports.
    Link* const link = carrier_ != nullptr || links_.empty() || datagrams_ ? carrier_ : links_.front();
    ack_wanted_ = false;
    if (link != nullptr) {
        link->owe_report();
        speak_on(*link);
    } else if (is_alive()) {
        ack_wanted_ = !send_unnumbered(Kind::ack);
        counters_.credit_updates += datagrams_ && !ack_wanted_ ? 1 : 0;
    }
}

bool Session::poll_reports() {
    bool is_news = false;
    for (Link* link : links_) {
        // The progress thread takes nothing from rings, so it must look ahead for what rides on their
        // records.
        if (link->in_ring() != nullptr && !services_.directory.can_ask() && is_backlogged(Lane::messages)) {
            link->in_ring()->look_ahead(next_message());
        }
        const LinkNews news = link->take_news();
        is_news |= news.released && stream_.note_released(*news.released);
        is_news |= news.acks && stream_.note(*news.acks);
        is_news |= news.credits || news.peer_is_leaving;
        peer_is_leaving_ |= news.peer_is_leaving;
    }
    if (carrier_ != nullptr) {
        carrier_->reclaim_ring(stream_.out(Lane::messages).released());
    }
    // Whoever asked may have taken the very news that something else was waiting for.
    if (is_news &&
        (is_busy() || peer_is_leaving_ || std::ranges::any_of(links_, &Link::has_something_to_say))) {
        wake();
    }
    return is_news;
}

void Session::note_acks(const Acks& acks) {
    if (stream_.note(acks) && datagrams_) {
        datagrams_->note_answer();
    }
}

Session::Next Session::receive(Link* link, const Arrival& arrival, const wire::QueueHeader& header,
                               Bytes payload) {
    const Kind kind = header.header.kind;
    if (context_.traces_records()) [[unlikely]] {
        context_.trace(Verbosity::records, peer_, "received by {}: {}",
                       arrival.is_datagram() ? "datagram" : "queue", describe(header.header));
    }
    const bool was_busy = is_busy();
    note_acks(Acks::of(header));
    if (link != nullptr) {
        link->note_credits(header.header.credits);
    } else if (arrival.is_datagram()) {
        note_datagram(arrival.rail);
    }
    if (was_busy || !wire::is_numbered(kind) || std::ranges::any_of(links_, &Link::has_something_to_say)) {
        wake();
    }
    watch();

    if (arrival.is_delivered) {
        after_other_deliveries();
        return Next::nothing;
    }
    if (!wire::is_numbered(kind)) {
        if (arrival.is_datagram()
                ? take_datagram_record(kind, payload)
                : link == nullptr || link->fault() || take_link_record(*link, kind, payload)) {
            return kind == Kind::ring_offer && link != nullptr && !link->fault() ? Next::ring_offer
                                                                                 : Next::nothing;
        }
        reject(name_of(kind));
        return Next::nothing;
    }
    const Lane lane = wire::lane_of(kind);
    switch (stream_.in(lane).place_of(header.header.sequence)) {
    case Inbound::Place::impossible:
        reject("misnumbered");
        return Next::nothing;
    case Inbound::Place::duplicate:
        ++counters_.duplicate_records;
        ack_wanted_ = true; // The last one may have been lost.
        wake();
        return Next::nothing;
    case Inbound::Place::early:
        if (lane == Lane::control) {
            stream_.keep(header.header.sequence, {header.header, payload}, Path::queue);
            return Next::nothing;
        }
        break;
    case Inbound::Place::next:
        break;
    }
    return lane == Lane::control ? Next::act : Next::deliver;
}

void Session::note_datagram(Rail rail) {
    if (!ack_timer_set_) {
        ack_timer_set_ = true;
        services_.scheduler.set_timer(*this, context_.fabric.now() + datagram_ack_delay);
    }
    if (carrier_ != nullptr || datagrams() == nullptr) {
        return;
    }
    if (!has_unlanded_datagrams() && datagrams_->timeouts() != 0) {
        datagrams_->note_answer();
    }
    // Answers go back the way that is known to work.
    if (const auto route = datagrams_->route().local != rail ? routes_.from(rail) : std::nullopt) {
        datagrams_->reroute(*services_.rails.datagram_port(rail), *route);
    }
}

bool Session::take_datagram_record(Kind kind, Bytes payload) {
    switch (kind) {
    case Kind::ack:
        return true;
    case Kind::card:
        try {
            if (routes_.card() == nullptr && !payload.empty() &&
                routes_.learn(services_.directory.read(peer_.id, payload), links_)) {
                stream_.set_peer_window(routes_.card()->terms.receive_window);
            }
        } catch (const Error&) {
            return false;
        }
        ack_wanted_ = true;
        return true;
    case Kind::goodbye:
        owed_datagrams_ |= owes_goodbye_ack;
        [[fallthrough]];
    case Kind::goodbye_ack:
        if (is_alive() && (kind == Kind::goodbye || leaving_)) {
            end(State::left);
        }
        return true;
    default:
        return false;
    }
}

void Session::after_control() {
    if (stream_.ack_is_due(Lane::control)) {
        acknowledge();
    }
}

void Session::keep_message(const RecordView& record) {
    const std::uint64_t duplicates_before = counters_.duplicate_records;
    stream_.keep(record.header.sequence, record, Path::queue);
    if (counters_.duplicate_records != duplicates_before) {
        ack_wanted_ = true;
        wake();
    }
    expect_follow_up();
    watch();
    if (stream_.in(Lane::messages).has_next_kept()) {
        services_.scheduler.note_deliverable(*this);
    }
}

void Session::follow_up(bool by_ring) {
    const Inbound& messages = stream_.in(Lane::messages);
    if (messages.has_next_kept()) {
        services_.scheduler.note_deliverable(*this);
    }
    if (stream_.is_delivering()) {
        expect_follow_up(); // Nothing has been released, so the outermost delivery must come back here.
        return;
    }
    // A blocked writer has filled over half of its ring, so a report for each quarter is enough.
    std::uint64_t quarter = UINT64_MAX;
    for (const Link* link : links_) {
        if (link->in_ring() != nullptr) {
            quarter = std::min<std::uint64_t>(quarter, link->in_ring()->offer().size / 4);
        }
    }
    // After a ring has gone, the peer counts its last records against the window.
    const bool by_window = !by_ring || follow_up_after_ == 0;
    if (stream_.untold_ring_bytes() >= quarter || (by_window && stream_.ack_is_due(Lane::messages))) {
        acknowledge();
    }
    if (!closed_links_.empty() || !closed_rings_.empty()) {
        wake();
    }
    if (!by_ring) {
        if (links_.empty()) {
            datagrams(); // The progress thread may have taken the record, and cannot look its sender up.
        }
        watch();
    }
    follow_up_after_ = messages.has_kept() ? 0 : quarter;
}

void Session::reject(std::string_view what) {
    give_up(carrier_ != nullptr ? carrier_->route() : Route{},
            fmt::format("it sent a malformed record ({})", what), report_a_defect);
}

} // namespace ibring
