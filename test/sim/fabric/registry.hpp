// A process's registrations, as its device sees them.
#pragma once

#include "ibring/registration.hpp"

#include <cstdint>
#include <limits>
#include <map>
#include <memory>

namespace ibring::sim {

class Node;

/// Workloads lay out their buffers in these, whatever size the kernel uses.
inline constexpr std::size_t small_page = 4096;

class Registry final : public Registrar {
public:
    /// Never reused, and never 0.
    using Key = std::uint32_t;

    struct Entry {
        std::byte* base;
        std::size_t length;
        Access access;
        RailSet rails;
        std::size_t charge;
        std::size_t users = 0; ///< Local requests that the device has not finished.
        /// The part whose pages have been replaced since: the key reaches the old ones.
        std::uint64_t stale_begin = 0;
        std::uint64_t stale_end = 0;
        /// What `allocate` made. A peer's mapping keeps it alive.
        std::shared_ptr<std::byte> block;
    };

    explicit Registry(Node& node) : node_(node) {}

    int register_memory(std::byte* base, std::size_t length, Access access, RailSet rails,
                        Registration& out) override;
    void deregister(Registration& registration) noexcept override;
    [[nodiscard]] std::size_t charges_per_page(RailSet rails) const override;
    [[nodiscard]] bool provides_memory() const override { return true; }
    int allocate(std::size_t length, Access access, RailSet rails, Registration& out) override;

    [[nodiscard]] Entry* find(Key key);
    /// Why the device would refuse this access, or null.
    [[nodiscard]] const char* objection(Key key, std::uint64_t address, std::size_t length, Access access,
                                        Rail rail);
    void replace_pages(const std::byte* base, std::size_t length);

    [[nodiscard]] std::size_t count() const { return entries_.size(); }
    [[nodiscard]] std::size_t pinned() const { return pinned_; }
    [[nodiscard]] std::size_t peak() const { return peak_; }
    [[nodiscard]] bool refused_last() const { return refused_last_; }

    std::size_t budget = std::numeric_limits<std::size_t>::max(); ///< To pin more is a violation.
    bool may_fail = false;            ///< Mischief applies. It is set once the transport has started.
    bool refuses_user_memory = false; ///< Only `allocate` succeeds.

private:
    int add(std::byte* base, std::size_t length, Access access, RailSet rails, Registration& out);
    [[nodiscard]] bool fails();

    Node& node_;
    std::map<Key, Entry> entries_;
    Key last_key_ = 0;
    std::size_t pinned_ = 0;
    std::size_t peak_ = 0;
    bool refused_last_ = false;
};

/// The start of a RemoteKey.
struct WireKey {
    Registry::Key key;
    std::uint32_t owner; ///< The low half of its PeerId.
};

inline std::uint64_t address_of(const void* pointer) {
    return reinterpret_cast<std::uintptr_t>(pointer);
}

} // namespace ibring::sim
