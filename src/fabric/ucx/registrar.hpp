// Registers and allocates memory through UCP.
#pragma once

#include "fabric/ucx/worker.hpp"
#include "ibring/error.hpp"
#include "ibring/registration.hpp"

namespace ibring::ucx {

/// A Registration's `native` is its ucp_mem_h.
class UcxRegistrar final : public Registrar {
public:
    /// Throws Error if UCX cannot allocate, or if its keys do not fit.
    UcxRegistrar(const Worker& worker, const Log& log);

    [[nodiscard]] std::size_t key_size() const { return key_size_; }
    [[nodiscard]] bool pins_pages() const { return pins_per_page_ != 0; }

    int register_memory(std::byte* base, std::size_t length, Access access, RailSet rails,
                        Registration& out) override;
    int allocate(std::size_t length, Access access, RailSet rails, Registration& out) override;
    void deregister(Registration& registration) noexcept override;

    [[nodiscard]] std::size_t charges_per_page(RailSet rails) const override;
    [[nodiscard]] bool provides_memory() const override { return true; }

private:
    /// Allocates if `base` is null.
    int map(std::byte* base, std::size_t length, Access access, Registration& out);
    std::size_t measure_pins_per_page();
    int refuse(int error, std::string why);

    const Worker& worker_;
    const Log& log_;
    std::size_t key_size_ = max_key_size;
    std::size_t pins_per_page_ = 0;
    std::size_t last_key_size_ = 0;
    std::string last_refusal_;
};

} // namespace ibring::ucx
