// The Fabric that the protocol sees in the simulator. It checks each call against the contract.
#pragma once

#include "ibring/fabric.hpp"
#include "ibring/settings.hpp"
#include "sim/fabric/queue_pair.hpp"

namespace ibring::sim {

class SimFabric {
public:
    using Link = QueuePair;

    class Target {
        friend SimFabric;
        struct Release {
            void operator()(QueuePair* link) const { --link->targets; }
        };
        std::unique_ptr<QueuePair, Release> link_;
        WireKey key_{};
        std::shared_ptr<std::byte> mapping_;
        std::size_t mapped_length_ = 0;
    };

    SimFabric(Node& node, const Settings& settings);
    /// Checks that no registration is left.
    ~SimFabric();
    SimFabric(const SimFabric&) = delete;
    SimFabric& operator=(const SimFabric&) = delete;

    [[nodiscard]] Capabilities capabilities() const;
    Registrar& registrar() { return node_.registry; }
    [[nodiscard]] Time now() const { return node_.network.model.mischief.stopped_clocks ? 0ns : node_.now(); }
    static std::size_t own_pinned_bytes() { return 0; }
    [[nodiscard]] std::string rail_name(Rail rail) const;

    [[nodiscard]] std::vector<std::byte> address() const;
    [[nodiscard]] std::vector<Route> routes(Bytes address) const;
    [[nodiscard]] std::string remote_rail_name(Bytes address, Rail rail) const;

    void connect(PeerId peer, Bytes address, Route route);
    void confirm(PeerId peer, std::uint64_t name) { node_.connector->confirm(peer, name); }
    std::optional<Event> next_event();
    [[nodiscard]] bool has_events() const { return !node_.events.empty(); }
    Link& link(LinkId id);
    void close(LinkId id) { link(id).close(); }

    std::optional<Target> import_key(Link& link, Bytes key);
    std::byte* mapped(const Target& target, std::uint64_t address);

    void post_shared_receives(Rail rail, std::span<const Receive> receives);
    void post_receives(Link& link, std::span<const Receive> receives);
    void send(Link& link, Buffer buffer, Work work);
    void write(Link& link, Buffer buffer, std::uint64_t address, const Target& target, Work work);
    void read(Link& link, Buffer buffer, std::uint64_t address, const Target& target, Work work);
    void atomic(Link& link, Buffer buffer, std::uint64_t address, const Target& target,
                AtomicOperands operands, Work work);
    std::size_t poll(Rail rail, std::span<Completion> completions);

    void post_datagram_receives(Rail rail, std::span<const Receive> receives);
    bool send_datagram(PeerId peer, Bytes address, Route route, Buffer buffer, Work work);

    /// Node::interrupt stands for these.
    static int wake_descriptor() { return -1; }
    static void arm() {}

private:
    [[nodiscard]] WireKey key_for(const Link& link, const Target& target) const;

    Node& node_;
    const Device& device_;
    std::size_t shared_receives_max_;
};

static_assert(Fabric<SimFabric>);

} // namespace ibring::sim
