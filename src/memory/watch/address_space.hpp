// This process's mappings, as the kernel has them now.
#pragma once

#include "common/owned.hpp"
#include "memory/address_range.hpp"

#include <functional>
#include <optional>

namespace ibring {

struct Mapping {
    AddressRange range;
    /// Private and without a file, so only this process can replace its pages.
    bool anonymous = false;
};

class AddressSpace {
public:
    AddressSpace();

    [[nodiscard]] bool is_readable() const { return maps_.get() >= 0; }

    /// The first mapping that ends above `address`.
    [[nodiscard]] std::optional<Mapping> at_or_after(std::uintptr_t address);

    /// Visits the mappings in order until `visit` returns false.
    void scan(const std::function<bool(const Mapping&)>& visit) const;

    /// True if a quarter of vm.max_map_count is in use. It counts the mappings, which is slow.
    [[nodiscard]] bool is_crowded() const;

private:
    OwnedDescriptor maps_;
    bool answers_queries_ = true;
};

} // namespace ibring
