#include "sim/cluster/impostor.hpp"

namespace ibring::sim {

Impostor::Impostor(Process& process, Process& victim) : process_(process), victim_(victim) {
    process.stop(1000h);
    process.node.network.tolerates_rejections = true;
    const Session* own = process.session(victim.id());
    if (own != nullptr && own->carrier() != nullptr && own->carrier()->out_ring() != nullptr) {
        writer_.emplace(own->carrier()->out_ring()->writer);
    }
}

const Link* Impostor::victims_link() const {
    const Session* session = victim_.session(process_.id());
    return session == nullptr ? nullptr : session->carrier();
}

const InRing* Impostor::victims_ring() const {
    return writer_ && victims_link() != nullptr ? victims_link()->in_ring() : nullptr;
}

wire::QueueHeader Impostor::header(wire::Kind kind, std::size_t length) const {
    const Session* session = victim_.session(process_.id());
    const std::uint64_t sequence = session == nullptr ? 0 : session->stream().in(wire::lane_of(kind)).next();
    return {{static_cast<std::uint32_t>(sequence), 0, 0, static_cast<std::uint16_t>(length), kind, 0}, 0, 0};
}

void Impostor::post(Request::Kind kind, Bytes bytes, std::uint64_t address, const RemoteKey& key) {
    if (!process_.node.links.empty()) {
        Request request{kind,
                        {const_cast<std::byte*>(bytes.data()), static_cast<std::uint32_t>(bytes.size())},
                        {},
                        address};
        std::memcpy(&request.remote, key.data(), sizeof request.remote);
        process_.node.links.rbegin()->second->post(std::move(request));
    }
}

void Impostor::send_bytes(Bytes bytes) {
    post(Request::Kind::send, bytes);
}

void Impostor::send(const wire::QueueHeader& header, Bytes payload) {
    std::vector<std::byte> record(sizeof header + payload.size());
    Payload{wire::bytes_of(header), payload}.copy_to(record.data());
    send_bytes(record);
}

void Impostor::send_datagram_bytes(Bytes bytes) {
    const std::size_t longest = process_.node.network.model.device.datagram_size;
    if (longest != 0) {
        transmit_datagram(process_.node, victim_.node, {.megabits = 100'000},
                          bytes.first(std::min(bytes.size(), longest)));
    }
}

void Impostor::send_datagram(const wire::QueueHeader& header, Bytes payload) {
    const wire::DatagramHeader whole{process_.id(), header};
    std::vector<std::byte> datagram(sizeof whole + payload.size());
    Payload{wire::bytes_of(whole), payload}.copy_to(datagram.data());
    send_datagram_bytes(datagram);
}

void Impostor::write_to_ring(std::uint32_t offset, Bytes bytes) {
    post(Request::Kind::write, bytes, victims_ring()->offer().address + offset, victims_ring()->key());
}

void Impostor::append_to_ring(const wire::Header& header, Bytes payload) {
    if (victims_ring() != nullptr && header.length == payload.size() &&
        payload.size() <= writer_->max_payload() && writer_->has_room(payload.size())) {
        const auto run = writer_->append(header, header.sequence, Payload{payload, {}});
        write_to_ring(run.offset, {writer_->base() + run.offset, run.length});
    }
}

void Impostor::scribble_on_ring(Bytes bytes) {
    if (victims_ring() != nullptr) {
        write_to_ring(writer_->tail(), bytes);
    }
}

void Impostor::report(wire::Report report) {
    if (victims_link() != nullptr) {
        report.check = Mailbox::check(report, victims_link()->mailbox().salt());
        scribble_on_mailbox(wire::bytes_of(report));
    }
}

void Impostor::scribble_on_mailbox(Bytes bytes) {
    if (const Link* link = victims_link()) {
        post(Request::Kind::write, bytes.first(std::min(bytes.size(), sizeof(wire::Report))),
             link->mailbox().address(), link->mailbox().key());
    }
}

} // namespace ibring::sim
