// Registers memory: one region for each device, and one key for each rail.
#pragma once

#include "fabric/verbs/queues/hardware.hpp"
#include "ibring/registration.hpp"

namespace ibring::verbs {

/// The same whatever the number of rails, so that hosts with different numbers of ports agree on it.
inline constexpr std::size_t key_size = max_rails * sizeof(std::uint32_t);

/// One rail's part of a peer's key, which has `key_size` bytes.
std::uint32_t remote_key_for(Bytes key, Rail rail);

class VerbsRegistrar final : public Registrar {
public:
    explicit VerbsRegistrar(Hardware& hardware) : hardware_(hardware) {}

    int register_memory(std::byte* base, std::size_t length, Access access, RailSet rails,
                        Registration& out) override;
    void deregister(Registration& registration) noexcept override;
    [[nodiscard]] std::size_t charges_per_page(RailSet rails) const override;
    [[nodiscard]] int numa_node(Rail rail) const override;

private:
    /// Those of `rails` that are on the adapter.
    [[nodiscard]] RailSet rails_on(const Adapter& adapter, RailSet rails) const;

    Hardware& hardware_;
};

} // namespace ibring::verbs
