// This process's mappings, as the kernel has them now.
#pragma once

#include "common/owned.hpp"
#include "memory/address_range.hpp"

#include <functional>
#include <optional>
#include <vector>

namespace ibring {

struct Mapping {
    AddressRange range;
    /// Private and without a file, so only this process can replace its pages.
    bool anonymous = false;
};

struct Neighbourhood {
    AddressRange mapping;
    std::vector<AddressRange> neighbours;
};

class AddressSpace {
public:
    AddressSpace();

    [[nodiscard]] bool is_readable() const { return maps_.get() >= 0; }

    using Filter = std::function<bool(AddressRange)>;

    /// The anonymous mapping that holds `address`, and on each side the unbroken row of anonymous mappings
    /// that are `wanted`. Empty if there is no such mapping, or if looking would cost too much just now.
    [[nodiscard]] std::optional<Neighbourhood> around(std::uintptr_t address, const Filter& wanted);

    /// Before Linux 6.11, `around` must read the list of all mappings from its start. It may read only as
    /// many lines as transfers have earned, so that it stays a small part of their time.
    void earn_scanning(std::size_t bytes_moved);

    /// Visits the mappings in order until `visit` returns false.
    void scan(const std::function<bool(const Mapping&)>& visit) const;

    /// True if a quarter of vm.max_map_count is in use. It counts the mappings, which is slow.
    [[nodiscard]] bool is_crowded() const;

private:
    /// Some tens of milliseconds' worth.
    static constexpr std::int64_t most_lines_saved = 100'000;

    std::optional<Mapping> query(std::uintptr_t address);
    std::vector<Mapping> read_row(std::uintptr_t address);

    OwnedDescriptor maps_;
    bool answers_queries_ = true;
    std::int64_t lines_earned_ = most_lines_saved;
};

} // namespace ibring
