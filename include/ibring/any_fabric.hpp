// Any Fabric behind one interface, so that the protocol is ordinary code and is compiled once. fabric.hpp
// has the contract. A call costs a few instructions more, beside the indirect call that verbs make anyway.
#pragma once

#include "ibring/fabric.hpp"

#include <cstring>
#include <memory>
#include <utility>

namespace ibring {

/// Stands for the fabric's own Link.
struct FabricLink;

/// A peer's key, made ready for one link. Empty by default.
class RemoteTarget {
public:
    RemoteTarget() = default;
    RemoteTarget(std::uintptr_t word, void (*release)(std::uintptr_t)) : word_(word), release_(release) {}
    RemoteTarget(RemoteTarget&& other) noexcept
        : word_(std::exchange(other.word_, 0)), release_(std::exchange(other.release_, nullptr)) {}
    RemoteTarget& operator=(RemoteTarget&& other) noexcept {
        std::swap(word_, other.word_);
        std::swap(release_, other.release_);
        return *this;
    }
    ~RemoteTarget() { reset(); }

    void reset() noexcept {
        if (release_ != nullptr) {
            release_(word_);
        }
        word_ = 0;
        release_ = nullptr;
    }
    [[nodiscard]] std::uintptr_t word() const { return word_; }

private:
    std::uintptr_t word_ = 0;
    void (*release_)(std::uintptr_t) = nullptr;
};

class AnyFabric {
public:
    virtual ~AnyFabric() = default;

    [[nodiscard]] virtual Capabilities capabilities() const = 0;
    virtual Registrar& registrar() = 0;
    [[nodiscard]] virtual Time now() const = 0;
    [[nodiscard]] virtual std::size_t own_pinned_bytes() const = 0;
    [[nodiscard]] virtual std::string rail_name(Rail rail) const = 0;

    [[nodiscard]] virtual std::vector<std::byte> address() const = 0;
    [[nodiscard]] virtual std::vector<Route> routes(Bytes address) const = 0;
    [[nodiscard]] virtual std::string remote_rail_name(Bytes address, Rail rail) const = 0;

    virtual void connect(PeerId peer, Bytes address, Route route) = 0;
    virtual void confirm(PeerId peer, std::uint64_t name) = 0;
    virtual std::optional<Event> next_event() = 0;
    [[nodiscard]] virtual bool has_events() const = 0;
    virtual FabricLink* link(LinkId id) = 0;
    virtual void close(LinkId id) = 0;

    virtual std::optional<RemoteTarget> import_key(FabricLink* link, Bytes key) = 0;
    virtual std::byte* mapped(const RemoteTarget& target, std::uint64_t address) = 0;

    virtual void post_shared_receives(Rail rail, std::span<const Receive> receives) = 0;
    virtual void post_receives(FabricLink* link, std::span<const Receive> receives) = 0;
    virtual void post_datagram_receives(Rail rail, std::span<const Receive> receives) = 0;
    /// Takes the datagram receives back from the device for good, so that their buffers may be freed.
    virtual void close_datagrams() {}
    virtual void send(FabricLink* link, const Buffer& buffer, Work work) = 0;
    virtual bool send_datagram(PeerId peer, Bytes address, Route route, const Buffer& buffer, Work work) = 0;
    virtual void write(FabricLink* link, const Buffer& buffer, std::uint64_t address,
                       const RemoteTarget& target, Work work) = 0;
    /// An unsignalled, inline write of 64 bytes. The commonest request, so its arguments fit in registers.
    virtual void write_line(FabricLink* link, std::byte* line, std::uint64_t address,
                            const RemoteTarget& target, WorkId id) = 0;
    virtual void read(FabricLink* link, const Buffer& buffer, std::uint64_t address,
                      const RemoteTarget& target, Work work) = 0;
    virtual void atomic(FabricLink* link, const Buffer& buffer, std::uint64_t address,
                        const RemoteTarget& target, const AtomicOperands& operands, Work work) = 0;
    virtual std::size_t poll(Rail rail, std::span<Completion> completions) = 0;

    [[nodiscard]] virtual int wake_descriptor() const = 0;
    virtual void arm() = 0;
};

template <Fabric F>
class FabricAdapter final : public AnyFabric {
public:
    explicit FabricAdapter(std::unique_ptr<F> fabric) : fabric_(std::move(fabric)) {}

    [[nodiscard]] Capabilities capabilities() const override { return fabric_->capabilities(); }
    Registrar& registrar() override { return fabric_->registrar(); }
    [[nodiscard]] Time now() const override { return fabric_->now(); }
    [[nodiscard]] std::size_t own_pinned_bytes() const override { return fabric_->own_pinned_bytes(); }
    [[nodiscard]] std::string rail_name(Rail rail) const override { return fabric_->rail_name(rail); }

    [[nodiscard]] std::vector<std::byte> address() const override { return fabric_->address(); }
    [[nodiscard]] std::vector<Route> routes(Bytes address) const override { return fabric_->routes(address); }
    [[nodiscard]] std::string remote_rail_name(Bytes address, Rail rail) const override {
        return fabric_->remote_rail_name(address, rail);
    }

    void connect(PeerId peer, Bytes address, Route route) override { fabric_->connect(peer, address, route); }
    void confirm(PeerId peer, std::uint64_t name) override { fabric_->confirm(peer, name); }
    std::optional<Event> next_event() override { return fabric_->next_event(); }
    [[gnu::hot, nodiscard]] bool has_events() const override { return fabric_->has_events(); }
    FabricLink* link(LinkId id) override { return reinterpret_cast<FabricLink*>(&fabric_->link(id)); }
    void close(LinkId id) override { fabric_->close(id); }

    std::optional<RemoteTarget> import_key(FabricLink* link, Bytes key) override {
        auto target = fabric_->import_key(own(link), key);
        return target ? std::optional(wrap(std::move(*target))) : std::nullopt;
    }
    std::byte* mapped(const RemoteTarget& target, std::uint64_t address) override {
        return fabric_->mapped(own(target), address);
    }

    void post_shared_receives(Rail rail, std::span<const Receive> receives) override {
        fabric_->post_shared_receives(rail, receives);
    }
    void post_receives(FabricLink* link, std::span<const Receive> receives) override {
        fabric_->post_receives(own(link), receives);
    }
    void post_datagram_receives(Rail rail, std::span<const Receive> receives) override {
        fabric_->post_datagram_receives(rail, receives);
    }
    void send(FabricLink* link, const Buffer& buffer, Work work) override {
        fabric_->send(own(link), buffer, work);
    }
    void close_datagrams() override {
        if constexpr (requires { &F::close_datagrams; }) {
            fabric_->close_datagrams();
        }
    }
    bool send_datagram(PeerId peer, Bytes address, Route route, const Buffer& buffer, Work work) override {
        return fabric_->send_datagram(peer, address, route, buffer, work);
    }
    [[gnu::hot]] void write(FabricLink* link, const Buffer& buffer, std::uint64_t address,
                            const RemoteTarget& target, Work work) override {
        fabric_->write(own(link), buffer, address, own(target), work);
    }
    [[gnu::hot]] void write_line(FabricLink* link, std::byte* line, std::uint64_t address,
                                 const RemoteTarget& target, WorkId id) override {
        if constexpr (requires { &F::write_line; }) {
            fabric_->write_line(own(link), line, address, own(target), id);
        } else {
            fabric_->write(own(link), {line, 64}, address, own(target), {id, false});
        }
    }
    void read(FabricLink* link, const Buffer& buffer, std::uint64_t address, const RemoteTarget& target,
              Work work) override {
        fabric_->read(own(link), buffer, address, own(target), work);
    }
    void atomic(FabricLink* link, const Buffer& buffer, std::uint64_t address, const RemoteTarget& target,
                const AtomicOperands& operands, Work work) override {
        fabric_->atomic(own(link), buffer, address, own(target), operands, work);
    }
    [[gnu::hot]] std::size_t poll(Rail rail, std::span<Completion> completions) override {
        return fabric_->poll(rail, completions);
    }

    [[nodiscard]] int wake_descriptor() const override { return fabric_->wake_descriptor(); }
    void arm() override { fabric_->arm(); }

private:
    using Target = typename F::Target;

    /// A plain key lives in the word itself, and anything else on the heap.
    static constexpr bool is_plain =
        std::is_trivially_copyable_v<Target> && sizeof(Target) <= sizeof(std::uintptr_t);

    static typename F::Link& own(FabricLink* link) { return *reinterpret_cast<typename F::Link*>(link); }

    static decltype(auto) own(const RemoteTarget& wrapped) {
        const std::uintptr_t word = wrapped.word();
        if constexpr (is_plain) {
            Target target;
            std::memcpy(static_cast<void*>(&target), &word, sizeof target);
            return target;
        } else {
            static const Target empty;
            return word == 0 ? empty : *reinterpret_cast<const Target*>(word);
        }
    }

    static RemoteTarget wrap(Target target) {
        if constexpr (is_plain) {
            std::uintptr_t word = 0;
            std::memcpy(&word, &target, sizeof target);
            return {word, nullptr};
        } else {
            return {reinterpret_cast<std::uintptr_t>(new Target(std::move(target))),
                    [](std::uintptr_t word) { delete reinterpret_cast<Target*>(word); }};
        }
    }

    std::unique_ptr<F> fabric_;
};

/// Constructs an F.
template <Fabric F, typename... Arguments>
std::unique_ptr<AnyFabric> make_fabric(Arguments&&... arguments) {
    return std::make_unique<FabricAdapter<F>>(std::make_unique<F>(std::forward<Arguments>(arguments)...));
}

} // namespace ibring
