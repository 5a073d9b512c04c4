#include "sim/cluster/impostor.hpp"

namespace ibring::sim {

Impostor::Impostor(Process& process, Process& victim) : process_(process), victim_(victim) {
    process.pause(1000h);
    process.node.network.tolerates_rejections = true;
}

Link<SimFabric>* Impostor::victims_link() const {
    const auto* session = victim_.session(process_.id());
    return session == nullptr ? nullptr : session->link;
}

OutRing<SimFabric>* Impostor::ring() const {
    const auto* own = process_.session(victim_.id());
    const auto* far = victims_link();
    return own != nullptr && own->link != nullptr && own->link->out && far != nullptr && far->in
               ? &*own->link->out
               : nullptr;
}

wire::Header Impostor::header(wire::Kind kind, std::size_t length) const {
    const auto* session = victim_.session(process_.id());
    const auto sequence = static_cast<std::uint32_t>(session == nullptr ? 0 : session->received.sequence);
    return {sequence, 0, 0, static_cast<std::uint16_t>(length), kind, 0};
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

void Impostor::send(const wire::Header& header, Bytes payload) {
    std::vector<std::byte> record(sizeof header + payload.size());
    Payload{wire::bytes_of(header), payload}.copy_to(record.data());
    send_bytes(record);
}

void Impostor::write_to_ring(std::uint32_t offset, Bytes bytes) {
    const InRing& in = *victims_link()->in;
    post(Request::Kind::write, bytes, in.offer.address + offset, in.memory.registration().remote_key);
}

void Impostor::append_to_ring(const wire::Header& header, Bytes payload) {
    OutRing<SimFabric>* out = ring();
    if (out != nullptr && header.length == payload.size() && payload.size() <= out->writer.max_payload() &&
        out->writer.has_room(payload.size())) {
        const auto run = out->writer.append(header, header.sequence, Payload{payload, {}});
        write_to_ring(run.offset, {out->writer.base() + run.offset, run.length});
    }
}

void Impostor::scribble_on_ring(Bytes bytes) {
    if (const OutRing<SimFabric>* out = ring()) {
        write_to_ring(out->writer.tail(), bytes);
    }
}

void Impostor::report(const wire::Report& report) {
    const auto* own = process_.session(victim_.id());
    if (own != nullptr && own->link != nullptr && victims_link() != nullptr) {
        const Buffer staged = own->link->mailbox.stage(report, victims_link()->mailbox.salt());
        scribble_on_mailbox({staged.data, staged.length});
    }
}

void Impostor::scribble_on_mailbox(Bytes bytes) {
    if (const auto* link = victims_link()) {
        post(Request::Kind::write, bytes.first(std::min(bytes.size(), sizeof(wire::Report))),
             link->mailbox.address(), link->mailbox.key());
    }
}

} // namespace ibring::sim
