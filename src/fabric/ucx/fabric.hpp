// The Fabric on UCP: one rail, on whichever transports UCX picks. docs/ucx.md explains the choices.
// This header needs none of UCX's.
#pragma once

#include "fabric/ucx/reports.hpp"
#include "fabric/ucx/target.hpp"
#include "ibring/error.hpp"
#include "ibring/fabric.hpp"
#include "ibring/settings.hpp"

#include <memory>
#include <unordered_map>

namespace ibring::ucx {

class Link;
class UcxRegistrar;
class Wakeup;
class Worker;
struct Request;
struct LinkContext;

/// A link is never replaced, and a peer answers only when it polls. `connect` therefore has no deadline:
/// `connect_failed` comes when UCX finds that the peer cannot be reached.
class UcxFabric {
public:
    using Link = ucx::Link;
    using Target = ucx::Target;

    /// Throws Error.
    UcxFabric(const Settings& settings, const Log& log, PeerId self);
    ~UcxFabric();
    UcxFabric(const UcxFabric&) = delete;
    UcxFabric& operator=(const UcxFabric&) = delete;

    [[nodiscard]] const Capabilities& capabilities() const { return capabilities_; }
    Registrar& registrar();
    [[nodiscard]] Time now() const { return std::chrono::steady_clock::now().time_since_epoch(); }
    static std::size_t own_pinned_bytes() { return 0; }
    [[nodiscard]] std::string rail_name(Rail /*rail*/) const { return "ucx"; }

    [[nodiscard]] const std::vector<std::byte>& address() const { return address_; }
    [[nodiscard]] std::vector<Route> routes(Bytes address) const;
    [[nodiscard]] std::string remote_rail_name(Bytes /*address*/, Rail rail) const { return rail_name(rail); }

    void connect(PeerId peer, Bytes address, Route route);
    /// A link that fails is never replaced, so nothing is replayed behind it.
    static void confirm(PeerId /*peer*/, std::uint64_t /*name*/) {}
    std::optional<Event> next_event() { return reports_.next_event(); }
    [[nodiscard]] bool has_events() const { return reports_.has_events(); }
    Link& link(LinkId id);
    void close(LinkId id);

    std::optional<Target> import_key(Link& link, Bytes key);
    [[nodiscard]] std::byte* mapped(const Target& target, std::uint64_t address) const {
        const bool reachable =
            target.mapping != nullptr && target.window.admits(address, 1, Access::local_read);
        return reachable ? target.at(address) : nullptr;
    }

    void post_shared_receives(Rail /*rail*/, std::span<const Receive> receives);
    void post_receives(Link& /*link*/, std::span<const Receive> receives) {
        post_shared_receives(0, receives);
    }
    void send(Link& link, Buffer buffer, Work work);
    void write(Link& link, Buffer buffer, std::uint64_t address, const Target& target, Work work);
    void read(Link& link, Buffer buffer, std::uint64_t address, const Target& target, Work work);
    /// Always rejected: see Capabilities::atomics.
    void atomic(Link& link, Buffer buffer, std::uint64_t address, const Target& target,
                AtomicOperands operands, Work work);
    /// UCX has its own datagrams, below its endpoints: see Capabilities::datagrams.
    static void post_datagram_receives(Rail /*rail*/, std::span<const Receive> /*receives*/) {}
    static bool send_datagram(PeerId /*peer*/, Bytes /*address*/, Route /*route*/, Buffer /*buffer*/,
                              Work /*work*/) {
        return false;
    }
    std::size_t poll(Rail rail, std::span<Completion> completions);

    [[nodiscard]] int wake_descriptor() const;
    /// Consumes earlier wake-ups. The descriptor becomes readable when `poll` or `next_event` may have work,
    /// which includes a peer's read or write that UCX emulates. A peer's own copy into this process wakes
    /// nobody.
    void arm();

private:
    template <typename Header, void (UcxFabric::*handle)(const Header&, Bytes)>
    void listen(unsigned id);
    void on_hello(const HelloHeader& header, Bytes bytes);
    void on_data(const DataHeader& header, Bytes bytes);
    void on_receipt(const Receipt& receipt, Bytes bytes);
    Link& open(PeerId peer, const Address& address, bool initiator);
    [[nodiscard]] Link* find(PeerId peer) const;
    void post(Link& link, const Request& request);
    void advance_links();
    void wake_if_armed();

    Log log_;
    Capabilities capabilities_;
    LinkTraits traits_;
    Process process_ = Process::current(); ///< Peers read its token in place.
    Reports reports_;
    bool ending_ = false;
    bool armed_ = false;
    std::vector<std::byte> address_;

    std::unique_ptr<Worker> worker_;
    std::unique_ptr<Wakeup> wakeup_;
    std::unique_ptr<UcxRegistrar> registrar_;
    std::unique_ptr<LinkContext> context_;
    std::vector<std::unique_ptr<Link>> links_;   ///< By id, from 1. Null once closed.
    std::unordered_map<PeerId, LinkId> link_of_; ///< Keeps the closed ones too.
};

static_assert(Fabric<UcxFabric>);

} // namespace ibring::ucx
