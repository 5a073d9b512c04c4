// What one part of the protocol needs in order to be built alone: a fabric that only takes notes.
#pragma once

#include "protocol/context.hpp"
#include "unit/memory/rig.hpp"

#include <deque>

namespace ibring {

class NotingFabric final : public AnyFabric {
public:
    struct Post {
        char verb; ///< send, datagram, write, read or atomic, by its first letter.
        std::vector<std::byte> bytes;
        Work work;
    };

    explicit NotingFabric(Registrar& registrar) : registrar_(registrar) {}

    [[nodiscard]] Capabilities capabilities() const override { return offered; }
    Registrar& registrar() override { return registrar_; }
    [[nodiscard]] Time now() const override { return time; }
    [[nodiscard]] std::size_t own_pinned_bytes() const override { return 0; }
    [[nodiscard]] std::string rail_name(Rail /*rail*/) const override { return "port"; }
    [[nodiscard]] std::vector<std::byte> address() const override { return {}; }
    [[nodiscard]] std::vector<Route> routes(Bytes /*address*/) const override { return routes_to_all; }
    [[nodiscard]] std::string remote_rail_name(Bytes /*address*/, Rail /*rail*/) const override {
        return "far";
    }

    void connect(PeerId /*peer*/, Bytes /*address*/, Route route) override { attempts.push_back(route); }
    void confirm(PeerId /*peer*/, std::uint64_t /*name*/) override {}
    std::optional<Event> next_event() override { return std::nullopt; }
    [[nodiscard]] bool has_events() const override { return false; }
    FabricLink* link(LinkId /*id*/) override { return nullptr; }
    void close(LinkId /*id*/) override {}
    std::optional<RemoteTarget> import_key(FabricLink* /*link*/, Bytes /*key*/) override {
        return RemoteTarget();
    }
    std::byte* mapped(const RemoteTarget& /*target*/, std::uint64_t /*address*/) override { return nullptr; }

    void post_shared_receives(Rail /*rail*/, std::span<const Receive> list) override {
        receives.insert(receives.end(), list.begin(), list.end());
    }
    void post_receives(FabricLink* /*link*/, std::span<const Receive> list) override {
        post_shared_receives(0, list);
    }
    void post_datagram_receives(Rail rail, std::span<const Receive> list) override {
        post_shared_receives(rail, list);
    }
    void send(FabricLink* /*link*/, const Buffer& buffer, Work work) override { note('s', buffer, work); }
    bool send_datagram(PeerId /*peer*/, Bytes /*address*/, Route /*route*/, const Buffer& buffer,
                       Work work) override {
        note('d', buffer, work);
        return true;
    }
    void write_line(FabricLink* link, std::byte* line, std::uint64_t address, const RemoteTarget& target,
                    WorkId id) override {
        write(link, {line, 64}, address, target, {id, false});
    }
    void write(FabricLink* /*link*/, const Buffer& buffer, std::uint64_t /*address*/,
               const RemoteTarget& /*target*/, Work work) override {
        note('w', buffer, work);
    }
    void read(FabricLink* /*link*/, const Buffer& buffer, std::uint64_t /*address*/,
              const RemoteTarget& /*target*/, Work work) override {
        note('r', buffer, work);
    }
    void atomic(FabricLink* /*link*/, const Buffer& buffer, std::uint64_t /*address*/,
                const RemoteTarget& /*target*/, const AtomicOperands& /*operands*/, Work work) override {
        note('a', buffer, work);
    }
    std::size_t poll(Rail /*rail*/, std::span<Completion> /*completions*/) override { return 0; }
    [[nodiscard]] int wake_descriptor() const override { return -1; }
    void arm() override {}

    /// The first letters of all that has been posted.
    [[nodiscard]] std::string verbs() const {
        std::string letters;
        for (const Post& post : posts) {
            letters += post.verb;
        }
        return letters;
    }

    Capabilities offered{
        .rails = 2, .key_size = 8, .completion_capacity = 8192, .shared_receives = true, .reconnects = true};
    std::vector<Route> routes_to_all{{0, 0}, {1, 1}};
    Time time = std::chrono::seconds(1);
    std::vector<Post> posts;
    std::vector<Route> attempts;
    std::deque<Receive> receives;

private:
    void note(char verb, const Buffer& buffer, Work work) {
        posts.push_back({verb, {buffer.data, buffer.data + buffer.length}, work});
    }

    Registrar& registrar_;
};

struct Bench {
    explicit Bench(const Settings& chosen = {}) : settings(chosen) {}

    Settings settings;
    Rig rig;
    NotingFabric fabric{rig.registrar};
    Log log;
    Context context{
        fabric, rig.memory, settings, rig.counters, log, 0, fabric.capabilities(), std::mt19937_64(1)};
    Peer peer{1};
};

} // namespace ibring
