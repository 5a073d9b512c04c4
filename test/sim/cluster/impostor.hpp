// Takes over a process's end of a link, to say what no transport would.
#pragma once

#include "sim/cluster/process.hpp"

namespace ibring::sim {

/// Needs a device that takes everything inline. Each call does nothing if the link lacks what it needs.
class Impostor {
public:
    static constexpr std::uint32_t max_inline = 64 * kib;

    /// The process never runs again.
    Impostor(Process& process, Process& victim);

    /// A sound header for the record of this kind that the victim expects next.
    [[nodiscard]] wire::QueueHeader header(wire::Kind kind, std::size_t length) const;

    void send_bytes(Bytes bytes);
    void send(const wire::QueueHeader& header, Bytes payload);
    void send(wire::Kind kind, Bytes payload) { send(header(kind, payload.size()), payload); }
    void send_datagram_bytes(Bytes bytes);
    void send_datagram(const wire::QueueHeader& header, Bytes payload);
    /// With a valid seal.
    void append_to_ring(const wire::Header& header, Bytes payload);
    void scribble_on_ring(Bytes bytes);
    /// With a valid check.
    void report(wire::Report report);
    void scribble_on_mailbox(Bytes bytes);

private:
    void post(Request::Kind kind, Bytes bytes, std::uint64_t address = 0, const RemoteKey& key = {});
    [[nodiscard]] const Link* victims_link() const;
    [[nodiscard]] const InRing* victims_ring() const;
    void write_to_ring(std::uint32_t offset, Bytes bytes);

    Process& process_;
    Process& victim_;
    std::optional<RingWriter> writer_; ///< Goes on where the process's own stopped.
};

} // namespace ibring::sim
