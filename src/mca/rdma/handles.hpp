// The registration handles that Open MPI holds. Each is a Region, which Open MPI never looks inside.
#pragma once

#include "mca/opal.hpp"
#include "protocol/host.hpp"

#include <algorithm>
#include <set>
#include <utility>

namespace ibring::mca {

inline OpalHandle* handle_of(Region* region) {
    return reinterpret_cast<OpalHandle*>(region);
}

/// The caller holds the module's lock, except for the stand-ins, which never change.
class Handles {
public:
    // The transport pins the local side of a transfer itself, but Open MPI wants a handle for it.

    /// Stands for the buffer of an ob1 receive.
    OpalHandle* message_buffer() { return handle_of(&message_buffer_); }
    /// Stands for any other local buffer.
    OpalHandle* other_buffer() { return handle_of(&other_buffer_); }

    /// Null for a stand-in, and for no handle at all.
    Region* region_of(OpalHandle* handle) {
        return handle == message_buffer() || handle == other_buffer() ? nullptr
                                                                      : reinterpret_cast<Region*>(handle);
    }

    void add_window(Region* window) { windows_.emplace(window->handle.base, window); }
    /// Does nothing for a region that is no window.
    void remove_window(Region* region) { windows_.erase({region->handle.base, region}); }

    /// A window of this process that holds the address, or null. Windows may overlap.
    [[nodiscard]] Region* window_at(std::uint64_t address) const {
        const auto nearest = std::make_reverse_iterator(windows_.lower_bound({address + 1, nullptr}));
        const auto found = std::find_if(nearest, windows_.rend(), [&](const auto& entry) {
            return address - entry.first < entry.second->handle.length;
        });
        return found == windows_.rend() ? nullptr : found->second;
    }

private:
    Region message_buffer_{};
    Region other_buffer_{};
    std::set<std::pair<std::uint64_t, Region*>> windows_; ///< By first address.
};

} // namespace ibring::mca
